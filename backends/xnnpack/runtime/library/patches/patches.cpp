// Reads and overrides XNNPACK's private configs: the tables of CPU features and microkernels that
// XNNPACK fills once, and reads whenever it creates an operator.
#include "patches.hpp"

#include <cpuinfo.h>
#include <xnnpack/config.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#if defined(__x86_64__)
extern "C" void xnn_f32_vsigmoid_ukernel__avx2_rr1_p5_div_u40(size_t, const float*, float*,
                                                              const xnn_f32_default_params*);
extern "C" void xnn_qd8_f32_qb4w_gemm_minmax_ukernel_1x4__scalar();

namespace depute::xnnpack {
namespace {

// DEPUTE_ISA=baseline|avx2|avx512bw hides newer CPU features. avx512bw is AVX-512 without VNNI.
void cap_instruction_set(xnn_hardware_config& cpu) {
  const char* given = std::getenv("DEPUTE_ISA");
  const std::string_view cap = given ? given : "";
  if (cap != "avx512bw" && cap != "avx2" && cap != "baseline") return;
  cpu.use_x86_avx512vbmi = cpu.use_x86_avx512vnni = cpu.use_x86_avx512vnnigfni =
      cpu.use_x86_avx512amx = cpu.use_x86_avx512fp16 = cpu.use_x86_avxvnni =
          cpu.use_x86_avxvnniint8 = cpu.use_x86_avx256vnni = cpu.use_x86_avx256vnnigfni = false;
  if (cap == "avx512bw") return;
  cpu.use_x86_avx512f = cpu.use_x86_avx512skx = cpu.use_x86_avx256skx = false;
  if (cap == "avx2") return;
  cpu.use_x86_avx = cpu.use_x86_f16c = cpu.use_x86_fma3 = cpu.use_x86_avx2 = false;
}

// Use XNNPACK's AVX2 sigmoid. The AVX-512 one does not clamp its argument, and overflows to NaN
// near 1e27.
void avoid_unbounded_sigmoid() {
  if (!xnn_init_hardware_config()->use_x86_avx2) return;
  const_cast<xnn_unary_elementwise_config*>(xnn_init_f32_sigmoid_config())->ukernel =
      reinterpret_cast<xnn_vunary_ukernel_fn>(xnn_f32_vsigmoid_ukernel__avx2_rr1_p5_div_u40);
}

// XNNPACK's SSE microkernels for 4-bit weights crash on a misaligned load if the number of blocks
// is odd. Use the scalar microkernel instead.
void avoid_misaligned_int4_loads() {
  auto& config = const_cast<xnn_gemm_config&>(*xnn_init_qd8_f32_qb4w_gemm_config());
  config.minmax = {};
  config.minmax.dqgemm[0] = xnn_init_hmp_dqgemm_ukernel(
      reinterpret_cast<xnn_dqgemm_ukernel_fn>(xnn_qd8_f32_qb4w_gemm_minmax_ukernel_1x4__scalar));
  config.mr = 1, config.nr = 4, config.log2_kr = 0, config.planes = 2;
}

}  // namespace

void apply_patches() {
  auto& cpu = const_cast<xnn_hardware_config&>(*xnn_init_hardware_config());
  // This must come first, since XNNPACK fills the other configs according to the CPU features.
  cap_instruction_set(cpu);
  auto& gemm = const_cast<xnn_gemm_config&>(*xnn_init_f32_gemm_config());
  if (cpu.use_x86_fma3 && gemm.mr == 5 && gemm.nr == 16) install_fma3_gemm(gemm);
  avoid_unbounded_sigmoid();
  avoid_misaligned_int4_loads();
}

X86Level x86_level() {
  const xnn_hardware_config& cpu = *xnn_init_hardware_config();
  if (!cpu.use_x86_avx2 || !cpu.use_x86_fma3 || !cpuinfo_has_x86_bmi()) return X86Level::kBaseline;
  if (!cpu.use_x86_avx512skx) return X86Level::kAvx2;
  return cpu.use_x86_avx512vnni ? X86Level::kAvx512Vnni : X86Level::kAvx512;
}
#else
namespace depute::xnnpack {
void apply_patches() {}
#endif

bool uses_in_order_cores(size_t threads) {
  size_t in_order = 0;
  for (uint32_t i = 0; i < cpuinfo_get_uarchs_count(); ++i) {
    const cpuinfo_uarch_info& type = *cpuinfo_get_uarch(i);
    for (cpuinfo_uarch small :
         {cpuinfo_uarch_cortex_a7, cpuinfo_uarch_cortex_a35, cpuinfo_uarch_cortex_a53,
          cpuinfo_uarch_cortex_a55r0, cpuinfo_uarch_cortex_a55, cpuinfo_uarch_cortex_a510}) {
      if (type.uarch == small) in_order += type.processor_count;
    }
  }
  return in_order && threads + in_order > cpuinfo_get_processors_count();
}

bool has_fp16_microkernels() { return xnn_init_f16_gemm_config(); }

bool has_fp16_arithmetic() {
#if defined(__x86_64__)
  return has_fp16_microkernels() && xnn_init_hardware_config()->use_x86_avx512fp16;
#else
  return has_fp16_microkernels();
#endif
}

size_t f32_gemm_nr() { return xnn_init_f32_gemm_config()->nr; }

bool has_f32_depthwise_microkernel(uint64_t taps) {
  const xnn_dwconv_config* all = xnn_init_f32_dwconv_config();
  return std::any_of(all, all + XNN_MAX_F32_DWCONV_UKERNELS,
                     [&](const xnn_dwconv_config& one) { return one.primary_tile == taps; });
}

}  // namespace depute::xnnpack
