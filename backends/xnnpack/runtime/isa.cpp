// Chooses the instruction set. DEPUTE_ISA=baseline|avx2|avx512bw|avx512 caps the choice, XNNPACK's
// too. avx512bw is AVX-512 without VNNI.
#include <cpuinfo.h>
#include <xnnpack/config.h>

#include <cstdlib>
#include <string_view>

#include "vector/routines.hpp"

namespace depute::xnnpack {
namespace {

#if defined(__x86_64__)
// XNNPACK reads these flags when it first needs each kernel.
void apply_cap(xnn_hardware_config& cpu) {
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

Level detect() {
  auto& cpu = const_cast<xnn_hardware_config&>(*xnn_init_hardware_config());
  apply_cap(cpu);
  if (!cpu.use_x86_avx2 || !cpu.use_x86_fma3 || !cpuinfo_has_x86_bmi()) return baseline;
  if (!cpu.use_x86_avx512skx) return avx2;
  if (!cpu.use_x86_avx512vnni) return avx512;
  return {avx512.floats, vnni.integers, vnni.rectified, vnni.nibbles, vnni.int8_winograd};
}
#else
Level detect() { return baseline; }
#endif

}  // namespace

const Level& routines() {
  static const Level chosen = detect();
  return chosen;
}

}  // namespace depute::xnnpack
