#include "settings.hpp"

#include "kernels/micro/microkernels.hpp"
#include "library/patches/patches.hpp"

namespace depute::xnnpack {

Settings::Settings(const depute_open_args& args) {
  const Options options(args);
  const auto kernels = options.get("kernels"), precision = options.get("precision");
  fuses = kernels != "xnnpack";
  // Our inner loops rely on out-of-order execution. XNNPACK has assembly for in-order cores.
  own_kernels = kernels == "own" || (fuses && !uses_in_order_cores(args.host->threads));
  own_quantized = own_kernels && microkernels().int8.quantize_row;
  winograd = fuses && options.get("winograd") != "off";
  bf16 = precision == "bf16" && microkernels().bf16.multiply;
  // XNNPACK can also emulate fp16. That is slow, but reproduces a phone's results on a desktop.
  fp16 = precision == "fp16" && (has_fp16_arithmetic() || (!fuses && has_fp16_microkernels()));
  plans_at_load = options.get("plan") == "load";
}

}  // namespace depute::xnnpack
