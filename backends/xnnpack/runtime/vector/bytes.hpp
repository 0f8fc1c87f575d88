// Between int8 in memory and floats in registers.
#pragma once

#include "products.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace depute::xnnpack {
namespace {

using Bytes = Vector<int8_t>;
using Shorts = Vector<int16_t>;
typedef int8_t FewBytes __attribute__((vector_size(kWidth), aligned(1)));

// Adding it rounds to the nearest, and halves to even, what is well below 2 to the 22nd.
constexpr float kRounder = 0x1.8p23f;

DEPUTE_INLINE Ints rounded_plus(Floats x, int32_t offset) {
  return Ints(x + kRounder) - (Ints(splat(kRounder)) - offset);
}

// GCC would widen and narrow through scalars.
DEPUTE_INLINE Ints widen(const int8_t* from) {
#if defined(__AVX512F__)
  return Ints(_mm512_maskz_cvtepi8_epi32(0xffff, _mm_loadu_epi8(from)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  return __builtin_convertvector(*reinterpret_cast<const FewBytes*>(from), Ints);
#endif
}

// `at` is in items of the addend.
DEPUTE_INLINE Floats added(const Addition& a, Floats steps, int64_t at) {
  const Floats own = clamp(steps, splat(a.own_low), splat(a.own_high)) + kRounder - kRounder;
  const Floats other = __builtin_convertvector(widen(a.addend + at) - a.addend_zero, Floats);
  return own * a.own_scale + other * a.addend_scale;
}

// Each lane must fit.
DEPUTE_INLINE void narrow(int8_t* to, Ints x, int64_t lanes) {
#if defined(__AVX512F__)
  _mm_mask_storeu_epi8(to, first_lanes(lanes), _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(x)));
#else
#if defined(__AVX2__)
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  const int64_t bytes = _mm_cvtsi128_si64(_mm_packs_epi16(halves, halves));
#else
  const FewBytes bytes = __builtin_convertvector(x, FewBytes);
#endif
  if (__builtin_expect(lanes >= kWidth, true)) return void(__builtin_memcpy(to, &bytes, kWidth));
  for (int64_t i = 0; i < lanes; ++i) to[i] = reinterpret_cast<const int8_t*>(&bytes)[i];
#endif
}

// Rounds steps from `zero`, between whole bounds, and stores them as int8.
DEPUTE_INLINE void store_steps(int8_t* to, Floats x, float low, float high, int32_t zero,
                               int64_t lanes) {
  narrow(to, rounded_plus(clamp(x, splat(low), splat(high)), zero), lanes);
}

// From 0 to 255.
DEPUTE_INLINE void narrow_unsigned(int8_t* to, Ints x) {
#if !defined(__AVX512F__)
  x = (x ^ 128) - 128;
#endif
  narrow(to, x, kWidth);
}

#if defined(__AVX2__)
// The same as `store_steps`, in fewer instructions for a few adjacent vectors.
class Requantizer {
 public:
  DEPUTE_INLINE Requantizer(float low, float high, int32_t zero)
      : high_(splat(high)),
        zero_(splat<int16_t>(zero)),
        least_(splat<int8_t>(int32_t(low) + zero)) {}

  // Narrowing saturates, so the lower bound can wait until one instruction does for all. It works
  // within each 16 bytes, so the words are then put back in order.
  template <int Count>
  DEPUTE_INLINE void operator()(int8_t* to, const Floats (&x)[Count], int64_t lanes) const {
    const auto bounded = [&](int i) { return min(high_, x[min(i, Count - 1)]); };
#if defined(__AVX512F__)
    const auto whole = [&](int i) { return _mm512_maskz_cvtps_epi32(0xffff, bounded(i)); };
    const auto pair = [&](int i) {
      return _mm512_adds_epi16(_mm512_packs_epi32(whole(i), whole(i + 1)), __m512i(zero_));
    };
    const Ints mixed =
        Ints(max(Bytes(_mm512_packs_epi16(pair(0), pair(Count > 2 ? 2 : 0))), least_));
    const Ints bytes =
        __builtin_shufflevector(mixed, mixed, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_mask_storeu_epi8(to, ~0ull >> (64 - min<int64_t>(lanes, Count * kWidth)),
                            __m512i(bytes));
#else
    const __m256i pair = _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(bounded(0)), _mm256_cvtps_epi32(bounded(1))),
        __m256i(zero_));
    const Ints mixed = Ints(max(Bytes(_mm256_packs_epi16(pair, pair)), least_));
    const Ints bytes = __builtin_shufflevector(mixed, mixed, 0, 4, 1, 5, 0, 4, 1, 5);
    if (__builtin_expect(lanes >= Count * kWidth, true))
      return void(__builtin_memcpy(to, &bytes, Count * kWidth));
    store(to, Bytes(bytes), lanes);
#endif
  }

 private:
  Floats high_;
  Shorts zero_;
  Bytes least_;
};
#endif

}  // namespace
}  // namespace depute::xnnpack
