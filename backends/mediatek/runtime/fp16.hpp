// Makes LiteRT's reference kernels imitate the NPU's arithmetic, on a computer that has no NPU.
#pragma once

#include <vector>

#include "depute/backend.h"

namespace depute::mediatek {

// Returns a copy of a validated TFLite model in which every float tensor is rounded to fp16, with
// overflow to infinity, and every GELU uses the tanh approximation.
std::vector<char> rounding_to_fp16(depute_bytes model);

}  // namespace depute::mediatek
