// Multiplies a few input rows by the weights of one expert of a mixture-of-experts layer. The
// weights are read in place and dequantized in registers. Each result is summed in the same order,
// however many rows there are.
#pragma once

#include "depute/simd/vector.hpp"
#include "kernels/simd/routines.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace depute::simd {
namespace {

DEPUTE_INLINE Vector<int32_t> widen(const int8_t* from) {
#if defined(__AVX512F__)
  return Vector<int32_t>(
      _mm512_maskz_cvtepi8_epi32(0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
  return Vector<int32_t>(
      _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  Vector<int32_t> wide;
  DEPUTE_UNROLL
  for (int i = 0; i < kLanes<int32_t>; ++i) wide[i] = from[i];
  return wide;
#endif
}

DEPUTE_INLINE Vector<float> as_floats(Vector<int32_t> x) {
  return __builtin_convertvector(x, Vector<float>);
}

// Dequantizes the low 4 bits of each lane, as (bits - 8) * scale.
DEPUTE_INLINE Vector<float> scaled_nibbles(Vector<int32_t> x, Vector<float> scale) {
#if defined(__AVX512F__)
  constexpr Vector<float> kLevels = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(x), kLevels * scale);
#else
  return as_floats((x & 15) - 8) * scale;
#endif
}

template <int Bits, int Rows, int Columns>
DEPUTE_INLINE void expert_tile(const ExpertBlock& p, int64_t row, int64_t column) {
  constexpr int64_t kPrefetchBytes = 2048, kHalf = kExpertGroup / 2;
  const int64_t stride = p.k_size * Bits / 8;
  Vector<float> sums[Rows][Columns] = {};
  // A partial tile repeats its last column.
  const auto column_at = [&](int j) { return min(column + j, p.end_column - 1); };
  const auto add = [&](int j, Vector<float> weights, int64_t k, int64_t n) {
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) sums[i][j] += weights * load(p.in[row + i] + k, n);
  };
  if constexpr (Bits == 4) {
    for (int64_t group = 0; group < p.k_size / kExpertGroup; ++group) {
      DEPUTE_UNROLL
      for (int j = 0; j < Columns; ++j) {
        const int8_t* bytes = p.weights + column_at(j) * stride + group * kHalf;
        const uint16_t* scales = static_cast<const uint16_t*>(p.scales);
        const uint16_t bits = scales[column_at(j) * (stride / kHalf) + group];
        const auto scale = Vector<float>(Vector<uint32_t>(splat(bits)) << 16);
        __builtin_prefetch(bytes + kPrefetchBytes + Columns * stride);
        DEPUTE_UNROLL
        for (int64_t i = 0; i < kHalf; i += kLanes<float>) {
          const Vector<int32_t> both = widen(bytes + i);
          const int64_t k = group * kExpertGroup + i;
          add(j, scaled_nibbles(both, scale), k, kLanes<float>);
          add(j, scaled_nibbles(both >> 4, scale), k + kHalf, kLanes<float>);
        }
      }
    }
  } else {
    each_vector<float>(
        p.k_size, DEPUTE_EACH(k, n) {
          DEPUTE_UNROLL
          for (int j = 0; j < Columns; ++j) {
            const int8_t* at = p.weights + column_at(j) * stride + k * Bits / 8;
            __builtin_prefetch(at + Columns * stride);
            if constexpr (Bits == 32) {
              add(j, load(reinterpret_cast<const float*>(at), n), k, n);
            } else if (n == kLanes<float>) {
              add(j, as_floats(widen(at)), k, n);
            } else {
              int8_t few[kLanes<float>] = {};
              for (int64_t i = 0; i < n; ++i) few[i] = at[i];
              add(j, as_floats(widen(few)), k, n);
            }
          }
        });
  }
  DEPUTE_UNROLL
  for (int j = 0; j < Columns; ++j) {
    const float scale = Bits == 8 ? static_cast<const float*>(p.scales)[column_at(j)] : 1;
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) p.out[row + i][column_at(j)] = reduce<float>(sums[i][j]) * scale;
  }
}

template <int Bits>
void expert_columns(const ExpertBlock& p) {
  constexpr int kColumns = 4, kRows = kRegisters / 8;
  for (int64_t column = p.first_column; column < p.end_column; column += kColumns) {
    int64_t row = 0;
    for (; row + kRows <= p.rows; row += kRows) expert_tile<Bits, kRows, kColumns>(p, row, column);
    for (; row < p.rows; ++row) expert_tile<Bits, 1, kColumns>(p, row, column);
  }
}

[[maybe_unused]] void multiply_expert(const ExpertBlock& p) {
  p.bits == 4 ? expert_columns<4>(p) : p.bits == 8 ? expert_columns<8>(p) : expert_columns<32>(p);
}

}  // namespace
}  // namespace depute::simd
