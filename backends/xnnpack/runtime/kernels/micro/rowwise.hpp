// Microkernels that apply an elementwise function, a sum or a normalization to a few fp32 rows.
#pragma once

#include "activations.hpp"
#include "moments.hpp"

namespace depute::xnnpack {
namespace {

template <class Function>
DEPUTE_INLINE void each_element(const RowwiseOp& work, const Function& function) {
  RowwiseOp w = work;
  const bool dense = w.a.stride == w.width && w.b.stride == w.width && w.out_stride == w.width;
  if (dense && !w.a.is_broadcast && !w.b.is_broadcast) w.width *= w.rows, w.rows = 1;
  const float *a = w.a.data, *b = w.b.data;
  for (float* out = w.out; w.rows > 0;
       --w.rows, a += w.a.stride, b += w.b.stride, out += w.out_stride) {
    each_vector<float>(
        w.width, DEPUTE_EACH(i, n) {
          const Floats x = w.a.is_broadcast ? splat(*a) : load(a + i, n);
          store(out + i, function(x, w.b.is_broadcast ? splat(*b) : load(b + i, n)), n);
        });
  }
}

void sum_rows(const RowwiseOp& w, float divisor) {
  for (int64_t row = 0; row < w.rows; ++row) {
    const float* in = w.a.data + row * w.a.stride;
    Floats sums[2] = {};
    int64_t i = 0;
    for (; i + 2 * kWidth <= w.width; i += 2 * kWidth) {
      sums[0] += load(in + i), sums[1] += load(in + i + kWidth);
    }
    for (; i < w.width; i += kWidth) sums[0] += load(in + i, w.width - i);
    w.out[row * w.out_stride] = reduce<float>(sums[0] + sums[1]) / divisor;
  }
}

DEPUTE_INLINE Floats square_root(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#else
  DEPUTE_UNROLL
  for (int i = 0; i < kWidth; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

void rowwise(const RowwiseOp& w) {
#define DEPUTE_CASE(function, expression)                           \
  case RowFunction::function:                                       \
    return each_element(w, [=](Floats x, [[maybe_unused]] Floats y) \
                               __attribute__((always_inline)) { return expression; })
#define DEPUTE_ACTIVATION(name) DEPUTE_CASE(name, activated<RowFunction::name>(x, slope));
  const Floats low = splat(w.low), high = splat(w.high);
  const float slope = w.scalar;
  switch (w.function) {
    DEPUTE_CASE(kCopy, x);
    DEPUTE_CASE(kAdd, x + y);
    DEPUTE_CASE(kSubtract, x - y);
    DEPUTE_CASE(kMultiply, x * y);
    DEPUTE_CASE(kDivide, x / y);
    DEPUTE_CASE(kNegate, -x);
    DEPUTE_CASE(kSquare, x * x);
    DEPUTE_CASE(kSqrt, square_root(x));
    DEPUTE_CASE(kRsqrt, 1 / square_root(x));
    DEPUTE_CASE(kClamp, clamp(x, low, high));
    DEPUTE_CASE(kExp, simd::exp(x));
    DEPUTE_CASE(kSin, sine<0>(x));
    DEPUTE_CASE(kCos, sine<1>(x));
    DEPUTE_EACH_ACTIVATION(DEPUTE_ACTIVATION)
    case RowFunction::kStandardize:
      return standardize_rows(w);
    case RowFunction::kSum:
      return sum_rows(w, 1);
    case RowFunction::kMean:
      return sum_rows(w, w.width);
  }
#undef DEPUTE_ACTIVATION
#undef DEPUTE_CASE
}

}  // namespace
}  // namespace depute::xnnpack
