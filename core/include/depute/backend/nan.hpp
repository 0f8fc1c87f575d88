// Refuses NaN inputs, for a backend whose library would silently turn NaN into a number.
#pragma once

#include <cstdint>
#include <cstring>

#include "depute/backend/failure.hpp"

namespace depute {
inline namespace for_backends {
namespace detail {

// With the sign bit cleared, a NaN's bits are greater than infinity's as an integer. The loop has
// no early exit, so that it vectorizes.
template <class Bits>
bool holds_nan(const depute_tensor& tensor, Bits infinity) {
  size_t count = 1;
  for (int32_t dim = 0; dim < tensor.rank; ++dim) count *= tensor.sizes[dim];
  constexpr Bits kMagnitude = Bits(~Bits{0}) >> 1;
  Bits found = 0;
  for (size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, static_cast<const char*>(tensor.data) + i * sizeof(bits), sizeof(bits));
    found |= (bits & kMagnitude) > infinity;
  }
  return found;
}

}  // namespace detail

// Fails with DEPUTE_INVALID_ARGUMENT if an input in fp32, fp16 or bf16 holds NaN. The inputs must
// be in host memory. `engine` names the library in the message.
inline void refuse_nan(const depute_execute_args& args, const char* engine) {
  for (size_t i = 0; i < args.input_count; ++i) {
    if (args.inputs[i]->kind != DEPUTE_TENSOR) continue;
    const depute_tensor& input = *args.inputs[i]->as.tensor;
    if ((input.dtype == DEPUTE_FLOAT32 && detail::holds_nan<uint32_t>(input, 0x7f800000)) ||
        (input.dtype == DEPUTE_FLOAT16 && detail::holds_nan<uint16_t>(input, 0x7c00)) ||
        (input.dtype == DEPUTE_BFLOAT16 && detail::holds_nan<uint16_t>(input, 0x7f80))) {
      fail(DEPUTE_INVALID_ARGUMENT, "the partition's input ", i, " holds NaN, which ", engine,
           "'s kernels do not keep. Leave the ops that may meet it to another backend, with "
           "skip_ops");
    }
  }
}

}  // namespace for_backends
}  // namespace depute
