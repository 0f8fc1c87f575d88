// Activation functions on vectors, and the loops that apply them in place after a layer.
#pragma once

#include "depute/simd/math.hpp"
#include "packing.hpp"

namespace depute::xnnpack {
namespace {

// x times the normal CDF, which is approximated to within 2e-7. The distribution's tail beyond |x|
// is computed as 2 to the power of a polynomial, so there is no division.
DEPUTE_INLINE Floats fast_gelu(Floats x) {
  constexpr float kRounder = 0x1.8p23f, kEnd = 5.6f;
  const Floats a = magnitude(x);
  const Floats power = polynomial(a, 2.5031235e-05f, -0.00069913967f, 0.007853724f, -0.053070202f,
                                  -0.45901415f, -1.1511288f, -0.9999995f);
  const Floats shifted = power + kRounder;
  const Floats fraction = polynomial(power - (shifted - kRounder), 0.0013276406f, 0.009675548f,
                                     0.055507135f, 0.2402212f, 0.69314694f, 1.0000001f);
  // The low bits of `shifted` hold the rounded power, which this adds to the exponent.
  const Floats tail = a < kEnd ? Floats(Bits(fraction) + (Bits(shifted) << 23)) : Floats{};
  return x * (x < 0.f ? tail : 1.f - tail);
}

template <RowFunction Function>
DEPUTE_INLINE Floats activated(Floats x, [[maybe_unused]] float slope) {
  using F = RowFunction;
  if constexpr (Function == F::kSigmoid) return sigmoid(x);
  if constexpr (Function == F::kTanh) return simd::tanh(x);
  if constexpr (Function == F::kSilu) return silu(x);
  if constexpr (Function == F::kMish) return mish(x);
  if constexpr (Function == F::kSoftplus) return softplus(x);
  if constexpr (Function == F::kGelu) return fast_gelu(x);
  if constexpr (Function == F::kGeluTanh) return gelu_tanh(x);
  if constexpr (Function == F::kHardswish) {
    return x * clamp(x * (1.f / 6) + 0.5f, Floats{}, splat(1.f));
  }
  if constexpr (Function == F::kLeakyRelu) return x > 0.f ? x : x * slope;
}

template <RowFunction Function>
void activate(float* data, int64_t rows, int64_t width, int64_t stride, float slope) {
  if (width == stride) width *= rows, rows = 1;
  for (; rows > 0; --rows, data += stride) {
    each_vector<float>(
        width,
        DEPUTE_EACH(i, n) { store(data + i, activated<Function>(load(data + i, n), slope), n); });
  }
}

#define DEPUTE_EACH_ACTIVATION(X) \
  X(kSigmoid)                     \
  X(kTanh) X(kSilu) X(kGelu) X(kGeluTanh) X(kHardswish) X(kLeakyRelu) X(kMish) X(kSoftplus)

Activation activation_for(RowFunction function, float slope) {
#define DEPUTE_MATCH(name) \
  if (function == RowFunction::name) return {activate<RowFunction::name>, slope};
  DEPUTE_EACH_ACTIVATION(DEPUTE_MATCH)
#undef DEPUTE_MATCH
  return {};
}

}  // namespace
}  // namespace depute::xnnpack
