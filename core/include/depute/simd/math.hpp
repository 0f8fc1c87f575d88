// Elementwise exp, sin, erf, activation functions and so on, on SIMD vectors. The float versions
// use polynomials and are accurate to a few ULP. The double versions call libm for each lane.
#pragma once

#include "depute/simd/vector.hpp"

namespace depute::simd {
namespace {

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Bits = Vector<uint32_t>;

constexpr uint32_t kSignBit = 0x80000000;
DEPUTE_INLINE Floats magnitude(Floats x) { return Floats(Bits(x) & ~kSignBit); }
DEPUTE_INLINE Floats with_sign_of(Floats x, Floats positive) {
  return Floats(Bits(positive) | (Bits(x) & kSignBit));
}

// Horner's rule. The coefficient of the highest power comes first.
template <class... C>
DEPUTE_INLINE Floats polynomial(Floats x, float first, C... rest) {
  Floats y = splat(first);
  ((y = y * x + rest), ...);
  return y;
}

// Splits exp(x + tail) into f * 2^power, and returns f. `power` is in two's complement.
DEPUTE_INLINE Floats exp_parts(Floats x, Bits& power, Floats tail = -Floats{}) {
  constexpr float kRounder = 0x1.8p23f;  // Adding this leaves round(x) in the low bits.
  constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Floats r = x - n * kLn2High - n * kLn2Low + tail;
  power = Bits(shifted) - Bits(splat(kRounder));
  return polynomial(r, 0.0013820099f, 0.00836868f, 0.041668274f, 0.16666521f, 0.49999994f, 1.f,
                    1.f);
}
DEPUTE_INLINE Floats two_to(Bits power) { return Floats((power + 127) << 23); }

// x * 2^power, in two multiplications so that overflow and subnormal results round correctly.
DEPUTE_INLINE Floats scale(Floats x, Bits power) {
  const Bits half = Bits(Vector<int32_t>(power) >> 1);
  return x * two_to(half) * two_to(power - half);
}

DEPUTE_INLINE Floats exp(Floats x) {
  Bits power;
  const Floats fraction = exp_parts(min(splat(89.f), max(splat(-104.f), x)), power);
  return scale(fraction, power);
}

// exp(x) for x <= 0. Subnormal results, which would slow later arithmetic, are flushed to 0.
DEPUTE_INLINE Floats exp_below_one(Floats x) {
  Bits power;
  const Floats fraction = exp_parts(x, power);
  return x < -87.f ? Floats{} : fraction * two_to(power);
}

DEPUTE_INLINE Floats tanh(Floats x) {
  const Floats a = magnitude(x), square = a * a, e = exp_below_one(-2.f * a);
  const Floats series =
      polynomial(square, -0.005716203f, 0.020649709f, -0.053743172f, 0.13331486f, -0.33333284f);
  return with_sign_of(x, a < 0.625f ? a * square * series + a : (1.f - e) / (1.f + e));
}

DEPUTE_INLINE Floats erf(Floats x) {
  const Floats a = min(splat(4.f), magnitude(x));
  const Floats series = polynomial(a * a, 7.920368e-05f, -0.00080307614f, 0.005190734f,
                                   -0.026855126f, 0.11283618f, -0.3761263f, 0.12837917f);
  const Floats log_erfc =
      polynomial(a, -2.1688104e-05f, 0.00044135255f, -0.004204642f, 0.025208455f, -0.10841884f,
                 -0.6332197f, -1.1295785f, 0.00018804023f);
  return with_sign_of(x, a < 1.f ? a * series + a : 1.f - exp_below_one(log_erfc));
}

// The standard normal CDF. It is computed from the tail, as 1 + erf(x) loses precision for x < 0.
DEPUTE_INLINE Floats normal_cdf(Floats x) {
  const Floats a = min(splat(13.f), magnitude(x)), t = 1.f / (a * 0.25f + 1.f);
  const Floats ratio =
      polynomial(t, 0.024648864f, -0.14753582f, 0.28510606f, -0.19301872f, 0.19280505f,
                 0.036811672f, 0.102731355f, 0.098662846f, 0.09978865f, -0.f);
  // Split `a` into `high` and a remainder. `high` has few enough bits for its square to be exact.
  const Floats high = Floats(Bits(a) & 0xfffff000);
  Bits power;
  const Floats density = exp_parts(-0.5f * high * high, power, 0.5f * (high - a) * (high + a));
  const Floats tail = (a < 12.9f ? density * ratio : Floats{}) * two_to(power);
  return x < 0.f ? tail : 1.f - tail;
}

template <class V, class Function>
DEPUTE_INLINE V each_lane(V x, const Function& function) {
  for (size_t i = 0; i < sizeof(x) / sizeof(x[0]); ++i) x[i] = function(x[i]);
  return x;
}
DEPUTE_INLINE Floats log(Floats x) {
  return each_lane(x, [](float y) { return __builtin_logf(y); });
}

// log(1 + x). With 1 + x written as m * 2^power, log(m) is 2 * atanh((m - 1) / (m + 1)).
DEPUTE_INLINE Floats log1p(Floats x) {
  constexpr uint32_t kSqrtHalf = 0x3f3504f3;  // as bits. m is from this to twice this.
  const Floats sum = 1.f + x;
  const Vector<int32_t> power = Vector<int32_t>(Bits(sum) - kSqrtHalf) >> 23;
  const Floats f = Floats(Bits(sum) - (Bits(power) << 23)) - 1.f, s = f / (2.f + f), z = s * s;
  const Floats log_m = f - s * (f - z * polynomial(z, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3));
  const Floats lost = (x - (sum - 1.f)) / sum;  // in rounding the sum
  const Floats y = __builtin_convertvector(power, Floats) * 0.69314718f + (log_m + lost);
  const Floats at_ends = sum == 0.f ? splat(-kInfinity<float>) : splat(__builtin_nanf(""));
  return (sum == 1.f) | (x == kInfinity<float>) ? x : sum > 0.f ? y : at_ends;
}

DEPUTE_INLINE Floats expm1(Floats x) {
  const Floats series =
      polynomial(x, 1.f / 40320, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f);
  return magnitude(x) < 0.5f ? x * series : exp(x) - 1.f;
}

// sin(x + QuarterTurns * pi / 2). The angle is reduced in double, which is exact enough up to 1e6.
template <uint32_t QuarterTurns>
DEPUTE_INLINE Floats sine(Floats x) {
  if (reduce<float, true>(magnitude(x) < 1e6f ? Floats{} : splat(1.f)) != 0) {
    return each_lane(x,
                     [](float y) { return QuarterTurns ? __builtin_cosf(y) : __builtin_sinf(y); });
  }
  typedef double Wide __attribute__((vector_size(2 * DEPUTE_VECTOR_BYTES)));
  constexpr float kRounder = 0x1.8p23f;
  constexpr double kHalfPiHigh = 0x1.921fb544p0, kHalfPiLow = 0x1.0b4611a626331p-34;
  const Floats shifted = x * 0.63661977f + kRounder;
  const Wide n = __builtin_convertvector(shifted - kRounder, Wide);
  const Wide reduced = __builtin_convertvector(x, Wide) - n * kHalfPiHigh - n * kHalfPiLow;
  const Floats r = __builtin_convertvector(reduced, Floats), z = r * r;
  const Floats odd = r * polynomial(z, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1.f);
  const Floats even = polynomial(z, -1.f / 3628800, 1.f / 40320, -1.f / 720, 1.f / 24, -0.5f, 1.f);
  const Bits quadrant = Bits(shifted) + QuarterTurns;
  return Floats(Bits((quadrant & 1) != 0 ? even : odd) ^ (quadrant >> 1 << 31));
}

#define DEPUTE_FROM_LIBM(name, expression)                    \
  DEPUTE_INLINE Doubles name(Doubles v) {                     \
    return each_lane(v, [](double x) { return expression; }); \
  }
DEPUTE_FROM_LIBM(exp, __builtin_exp(x))
DEPUTE_FROM_LIBM(exp_below_one, __builtin_exp(x))
DEPUTE_FROM_LIBM(log, __builtin_log(x))
DEPUTE_FROM_LIBM(log1p, __builtin_log1p(x))
DEPUTE_FROM_LIBM(expm1, __builtin_expm1(x))
DEPUTE_FROM_LIBM(tanh, __builtin_tanh(x))
DEPUTE_FROM_LIBM(erf, __builtin_erf(x))
DEPUTE_FROM_LIBM(normal_cdf, 0.5 * __builtin_erfc(x * -0.70710678118654752440))
#undef DEPUTE_FROM_LIBM

template <class V>
DEPUTE_INLINE V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}
template <class V>
DEPUTE_INLINE V silu(V x) {
  return x / (1 + exp(-x));
}
// With PyTorch's default threshold, above which the result is x.
template <class V>
DEPUTE_INLINE V softplus(V x) {
  return x > 20 ? x : log1p(exp(x));
}
// x * tanh(softplus(x)). With e = exp(x), that tanh is n / (n + 2), where n = e * (e + 2).
template <class V>
DEPUTE_INLINE V mish(V x) {
  const V e = exp(x), n = e * (e + 2);
  return x > 20 ? x : x * (n / (n + 2));
}
template <class V>
DEPUTE_INLINE V gelu(V x) {
  return x * normal_cdf(x);
}
// GELU's tanh approximation, computed with the identity (1 + tanh(u)) / 2 = sigmoid(2 * u).
template <class V>
DEPUTE_INLINE V gelu_tanh(V x) {
  using T = decltype(+x[0]);
  constexpr double kSlope = -2 * 0.79788456080286535588;
  return x / (1 + exp(x * (x * x * T(kSlope * 0.044715) + T(kSlope))));
}

}  // namespace
}  // namespace depute::simd
