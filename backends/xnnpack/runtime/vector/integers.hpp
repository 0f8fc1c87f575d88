// Products of int8 on x86: four to a word with VNNI, and otherwise two of 16 bits. Both are exact.
//
// Activations are made unsigned, as VNNI needs. What that and the zero point add is taken out at
// the end, with the total of each column's weights.
#pragma once

#include "bytes.hpp"

namespace depute::xnnpack {
namespace {

DEPUTE_INLINE RowScale row_scale(const Product& p, int64_t row) {
  return *reinterpret_cast<const RowScale*>(p.rescaling.rows + row * p.in_step);
}

struct IntegerKind {
  using Item = int8_t;
  using Sum = Ints;
  static constexpr bool kTotals = true;

#if defined(__AVX512VNNI__)
  using Stored = uint8_t;
  static constexpr int64_t kPerWord = 4;
  static constexpr Word kOnes = 0x01010101;

  static DEPUTE_INLINE Words load_weights(const int8_t* from, int64_t count) {
    return Words(_mm512_maskz_loadu_epi8(count >= 64 ? ~0ull : (1ull << count) - 1, from));
  }
  static DEPUTE_INLINE void copy(const int8_t* from, Stored* to) {
    store(to, Vector<Stored>(load(from)) ^ 0x80);
  }
  static DEPUTE_INLINE void put(Stored* to, Ints x) {
    narrow(reinterpret_cast<int8_t*>(to), x, kWidth);
  }
  static DEPUTE_INLINE Ints accumulate(Ints sum, Words x, Words weights) {
    // With the intrinsic, GCC copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
#else
  using Stored = int16_t;
  static constexpr int64_t kPerWord = 2;
  static constexpr Word kOnes = 0x00010001;

#if defined(__AVX512F__)
  static DEPUTE_INLINE Vector<Stored> load_wide(const int8_t* from, __mmask32 lanes = ~0u) {
    return Vector<Stored>(_mm512_maskz_cvtepi8_epi16(lanes, _mm256_loadu_epi8(from)));
  }
  static DEPUTE_INLINE Words load_weights(const int8_t* from, int64_t count) {
    return Words(load_wide(from, count >= 32 ? ~0u : (1u << count) - 1));
  }
  static DEPUTE_INLINE void put(Stored* to, Ints x) {
    _mm256_storeu_epi16(to, _mm512_maskz_cvtepi32_epi16(0xffff, __m512i(x)));
  }
#else
  static DEPUTE_INLINE Vector<Stored> load_wide(const int8_t* from) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return Vector<Stored>(_mm256_cvtepi8_epi16(bytes));
  }
  static DEPUTE_INLINE Words load_weights(const int8_t* from, int64_t count) {
    constexpr Vector<Stored> kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return Words(load_wide(from) & (kLane < Stored(min<int64_t>(count, 16))));
  }
  static DEPUTE_INLINE void put(Stored* to, Ints x) {
    const __m128i low = _mm256_castsi256_si128(__m256i(x));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_packs_epi32(low, _mm256_extracti128_si256(__m256i(x), 1)));
  }
#endif
  static DEPUTE_INLINE void copy(const int8_t* from, Stored* to) {
    store(to, load_wide(from) + 128);
  }
  static DEPUTE_INLINE Ints accumulate(Ints sum, Words x, Words weights) {
    // Left to itself, GCC does all the products first, and runs out of registers.
    Ints product;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(product)
        : "v"(x), "v"(weights));
    return sum;
  }
#endif

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void finish(const Product& p, Ints (&sums)[Rows][Vectors],
                                   const Word* totals, int64_t row, int64_t column) {
    const Rescaling r = p.rescaling;
    const int64_t columns = p.columns - column, step = p.out_step;
    const auto scaled = [&](Ints sum, Words offset, int64_t j) __attribute__((always_inline)) {
      return __builtin_convertvector(Ints(Words(sum) + offset), Floats) *
             load(r.scales + column + j);
    };
    if (r.rows) {
      Floats reals[Rows][Vectors];
      each_of(
          sums, columns, DEPUTE_OF(sum) {
            const RowScale by = row_scale(p, row + i);
            reals[i][j / kWidth] = scaled(sum, load(totals + j) * Word(-by.zero), j) * by.scale;
          });
      return FloatKind::finish(p, reals, nullptr, row, column);
    }
    Words offsets[1][Vectors];
    each_of(
        offsets, columns, DEPUTE_OF(offset) {
          offset = Words(load(r.bias + column + j)) - load(totals + j) * Word(r.in_zero);
        });
    const Floats low = splat(p.ending.low), high = splat(p.ending.high);
    each_of(
        sums, columns, DEPUTE_OF(sum) {
          sum = rounded_plus(clamp(scaled(sum, offsets[0][j / kWidth], j), low, high), r.out_zero);
        });
    int8_t* out = static_cast<int8_t*>(p.out) + row * step + column;
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) narrow(out + i * step, sums[i], columns);
  }
};

// The range includes 0. A row with NaN or infinity gets a scale of NaN, and so do its results.
struct RowQuantizer {
  DEPUTE_INLINE RowQuantizer(const float* in, int64_t count) {
    Floats least = {}, most = {}, poison = {};
    each_vector<float>(
        count, DEPUTE_EACH(i, n) {
          const Floats x = load(in + i, n);
          least = min(x, least), most = max(x, most);
          poison = Floats(Words(poison) | Words(x - x));
        });
    const float low = -reduce<float, true>(-least), high = reduce<float, true>(most);
    const float scale = max(high / 255 - low / 255, 0x1p-126f);
    inverse = 1 / scale;
    const int32_t zero = rounded_plus(clamp(splat(-low * inverse), Floats{}, splat(255.f)), 0)[0];
    result = {scale + reduce<float>(poison), zero};
  }

  DEPUTE_INLINE Ints operator()(Floats x) const {
    const float zero = result.zero;
    return rounded_plus(clamp(x * inverse, splat(-zero), splat(255 - zero)), result.zero);
  }

  float inverse;
  RowScale result;
};

RowScale quantize_row(const float* in, int64_t count, Word* words) {
  const RowQuantizer quantizer(in, count);
  auto* to = reinterpret_cast<IntegerKind::Stored*>(words);
  for (int64_t i = 0; i < count; i += kWidth) IntegerKind::put(to + i, quantizer(load(in + i)));
  return quantizer.result;
}

}  // namespace
}  // namespace depute::xnnpack
