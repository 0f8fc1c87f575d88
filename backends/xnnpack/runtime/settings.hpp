// The run-time options, and the settings that they resolve to on this processor.
#pragma once

#include "depute/backend.hpp"

namespace depute::xnnpack {

inline constexpr depute_option_info kOptions[] = {
    {"kernels", DEPUTE_STRING, "auto own xnnpack",
     "Whose kernels run linear layers and convolutions: the backend's own, or the library's."},
    {"precision", DEPUTE_STRING, "fp32 bf16 fp16",
     "The arithmetic of float layers. A processor that lacks it computes in fp32."},
    {"winograd", DEPUTE_STRING, "on off", "Whether 3x3 convolutions may use Winograd's algorithm."},
    {"plan", DEPUTE_STRING, "auto load",
     "When large tensors are planned: at their first run, or for the upper bounds at load."},
};

struct Settings {
  // Call this after `initialize_xnnpack`.
  explicit Settings(const depute_open_args& args);

  // Whether our own GEMM and depthwise kernels are used for fp32, and for quantized layers.
  bool own_kernels, own_quantized;
  // Whether to use Winograd, and whether to fuse elementwise nodes. Both are faster than XNNPACK
  // alone even where its GEMMs are preferred, so neither depends on `own_kernels`.
  bool winograd, fuses;
  bool bf16, fp16;
  bool plans_at_load;
};

}  // namespace depute::xnnpack
