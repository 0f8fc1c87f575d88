// Conversions between int8 in memory and fp32 or int32 vectors, for the quantized epilogues.
#pragma once

#include "packing.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace depute::xnnpack {
namespace {

using Bytes = Vector<int8_t>;
using Shorts = Vector<int16_t>;
typedef int8_t BytePerLane __attribute__((vector_size(kWidth), aligned(1)));

// Adding this constant rounds a float of magnitude below 2^22 to the nearest integer, ties to even.
constexpr float kRounder = 0x1.8p23f;

DEPUTE_INLINE Ints round_and_add(Floats x, int32_t offset) {
  return Ints(x + kRounder) - (Ints(splat(kRounder)) - offset);
}

// Loads kWidth int8 as int32. Without the intrinsics, GCC converts them one by one.
DEPUTE_INLINE Ints widen(const int8_t* from) {
#if defined(__AVX512F__)
  return Ints(_mm512_maskz_cvtepi8_epi32(0xffff, _mm_loadu_epi8(from)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  return __builtin_convertvector(*reinterpret_cast<const BytePerLane*>(from), Ints);
#endif
}

// The fused int8 add. `x` is the GEMM's result before rounding, and `at` indexes the residual.
DEPUTE_INLINE Floats add_residual(const Int8Residual& a, Floats x, int64_t at) {
  const Floats gemm = clamp(x, splat(a.gemm_low), splat(a.gemm_high)) + kRounder - kRounder;
  const Floats other = __builtin_convertvector(widen(a.residual + at) - a.residual_zero, Floats);
  return gemm * a.gemm_scale + other * a.residual_scale;
}

// Stores the first `lanes` lanes as int8. Every lane must be in the range of int8.
DEPUTE_INLINE void narrow(int8_t* to, Ints x, int64_t lanes) {
#if defined(__AVX512F__)
  _mm_mask_storeu_epi8(to, first_lanes(lanes), _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(x)));
#else
#if defined(__AVX2__)
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  const int64_t bytes = _mm_cvtsi128_si64(_mm_packs_epi16(halves, halves));
#else
  const BytePerLane bytes = __builtin_convertvector(x, BytePerLane);
#endif
  if (__builtin_expect(lanes >= kWidth, true)) return void(__builtin_memcpy(to, &bytes, kWidth));
  for (int64_t i = 0; i < lanes; ++i) to[i] = reinterpret_cast<const int8_t*>(&bytes)[i];
#endif
}

// Clamps `x` to the whole numbers `low` and `high`, rounds, adds the zero point and stores int8.
DEPUTE_INLINE void store_int8(int8_t* to, Floats x, float low, float high, int32_t zero_point,
                              int64_t lanes) {
  narrow(to, round_and_add(clamp(x, splat(low), splat(high)), zero_point), lanes);
}

// Stores lanes in [0, 255] as uint8.
DEPUTE_INLINE void narrow_unsigned(int8_t* to, Ints x) {
#if !defined(__AVX512F__)
  x = (x ^ 128) - 128;
#endif
  narrow(to, x, kWidth);
}

#if defined(__AVX2__)
// Does what `store_int8` does, for a whole row of a tile and in fewer instructions.
class Requantizer {
 public:
  DEPUTE_INLINE Requantizer(float low, float high, int32_t zero_point)
      : high_(splat(high)),
        zero_point_(splat<int16_t>(zero_point)),
        low_(splat<int8_t>(int32_t(low) + zero_point)) {}

  // The pack instructions saturate, so one max on the packed bytes applies the lower bound. They
  // work within each 128-bit lane, so a final shuffle restores the order.
  template <int Count>
  DEPUTE_INLINE void operator()(int8_t* to, const Floats (&x)[Count], int64_t lanes) const {
    const auto bounded = [&](int i) { return min(high_, x[min(i, Count - 1)]); };
#if defined(__AVX512F__)
    const auto rounded = [&](int i) { return _mm512_maskz_cvtps_epi32(0xffff, bounded(i)); };
    const auto pair = [&](int i) {
      return _mm512_adds_epi16(_mm512_packs_epi32(rounded(i), rounded(i + 1)),
                               __m512i(zero_point_));
    };
    const Ints mixed = Ints(max(Bytes(_mm512_packs_epi16(pair(0), pair(Count > 2 ? 2 : 0))), low_));
    const Ints bytes =
        __builtin_shufflevector(mixed, mixed, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_mask_storeu_epi8(to, ~0ull >> (64 - min<int64_t>(lanes, Count * kWidth)),
                            __m512i(bytes));
#else
    const __m256i pair = _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(bounded(0)), _mm256_cvtps_epi32(bounded(1))),
        __m256i(zero_point_));
    const Ints mixed = Ints(max(Bytes(_mm256_packs_epi16(pair, pair)), low_));
    const Ints bytes = __builtin_shufflevector(mixed, mixed, 0, 4, 1, 5, 0, 4, 1, 5);
    if (__builtin_expect(lanes >= Count * kWidth, true))
      return void(__builtin_memcpy(to, &bytes, Count * kWidth));
    store(to, Bytes(bytes), lanes);
#endif
  }

 private:
  Floats high_;
  Shorts zero_point_;
  Bytes low_;
};
#endif

}  // namespace
}  // namespace depute::xnnpack
