// Products of int8 on x86, four to a word. Without VNNI, short_sums.hpp has the faster tiles.
//
// Activations are made unsigned, as the instructions need. What that and the zero point add is
// taken out at the end, with the total of each column's weights.
#pragma once

#include "bytes.hpp"
#include "tiles.hpp"

namespace depute::xnnpack {
namespace {

DEPUTE_INLINE RowScale row_scale(const Product& p, int64_t row) {
  return *reinterpret_cast<const RowScale*>(p.rescaling.rows + row * p.in_step);
}

constexpr Word kByteOnes = 0x01010101, kShortOnes = 0x00010001, kEvenBytes = 0x00ff00ff;

// Lanes from `count` on are those of `fill`.
DEPUTE_INLINE Words load_bytes(const void* from, int64_t count, Words fill = Words{}) {
#if defined(__AVX512F__)
  return Words(
      _mm512_mask_loadu_epi8(__m512i(fill), count >= 64 ? ~0ull : (1ull << count) - 1, from));
#else
  constexpr Bytes kLane = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                           16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  const Bytes all = load(static_cast<const int8_t*>(from));
  return Words(count >= 32 ? all : kLane < int8_t(count) ? all : Bytes(fill));
#endif
}

// Sums of adjacent products, in 16 bits. They saturate.
DEPUTE_INLINE Shorts pair_products(Words unsigned_bytes, Words signed_bytes) {
  Shorts pairs;
  asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(unsigned_bytes), "v"(signed_bytes));
  return pairs;
}

DEPUTE_INLINE Ints add_short_products(Ints sum, Shorts a, Shorts b) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  // Left to itself, GCC does all the products first, and runs out of registers.
  Ints product;
  asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(product) : "v"(a), "v"(b));
#endif
  return sum;
}

// Bytes as 16 bits each.
struct Widened {
  Shorts even, odd;

  static DEPUTE_INLINE Widened of_signed(Words x) { return {Shorts(x << 8) >> 8, Shorts(x) >> 8}; }
  static DEPUTE_INLINE Widened of_unsigned(Words x) {
    return {Shorts(x & kEvenBytes), Shorts(Vector<uint16_t>(x) >> 8)};
  }
};

DEPUTE_INLINE Ints add_products(Ints sum, const Widened& a, const Widened& b) {
  return add_short_products(add_short_products(sum, a.even, b.even), a.odd, b.odd);
}

struct IntegerKind {
  using Item = int8_t;
  using Stored = uint8_t;
  using Sum = Ints;
  static constexpr int64_t kPerWord = 4;
  static constexpr bool kTotals = true;

  static DEPUTE_INLINE Words load_weights(const int8_t* from, int64_t count) {
    return load_bytes(from, count);
  }
  static DEPUTE_INLINE void copy(const int8_t* from, Stored* to) {
    store(to, Vector<Stored>(load(from)) ^ 0x80);
  }
#if defined(__AVX512VNNI__)
  static DEPUTE_INLINE Ints accumulate(Ints sum, Words x, Words weights) {
    // With the intrinsic, GCC copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
  static DEPUTE_INLINE Ints add_total(Ints sum, Words weights) {
    return accumulate(sum, splat(kByteOnes), weights);
  }
#else
  static DEPUTE_INLINE Ints accumulate(Ints sum, Words x, Words weights) {
    return add_products(sum, Widened::of_unsigned(x), Widened::of_signed(weights));
  }
  static DEPUTE_INLINE Ints add_total(Ints sum, Words weights) {
    return add_short_products(sum, pair_products(splat(kByteOnes), weights),
                              Shorts(splat(kShortOnes)));
  }
#endif

  // Without `Totals`, the sums are already of the inputs less their zero.
  template <bool Totals = true, int Rows, int Vectors>
  static DEPUTE_INLINE void finish(const Product& p, Ints (&sums)[Rows][Vectors],
                                   const Word* totals, int64_t row, int64_t column) {
    const Rescaling r = p.rescaling;
    const int64_t columns = p.columns - column, step = p.out_step;
    const auto scaled = [&](Ints sum, Words offset, int64_t j) __attribute__((always_inline)) {
      return __builtin_convertvector(Ints(Words(sum) + offset), Floats) *
             load(r.scales + column + j);
    };
    const auto excess = [&](int32_t zero, int64_t j) __attribute__((always_inline)) {
      return Totals ? load(totals + j) * Word(zero) : Words{};
    };
    if (r.rows) {
      Floats reals[Rows][Vectors];
      each_of(
          sums, columns, DEPUTE_OF(sum) {
            const RowScale by = row_scale(p, row + i);
            reals[i][j / kWidth] = scaled(sum, excess(-by.zero, j), j) * by.scale;
          });
      return FloatKind::finish(p, reals, nullptr, row, column);
    }
    Words offsets[1][Vectors];
    each_of(
        offsets, columns,
        DEPUTE_OF(offset) { offset = Words(load(r.bias + column + j)) - excess(r.in_zero, j); });
    Floats steps[Rows][Vectors];
    each_of(
        sums, columns,
        DEPUTE_OF(sum) { steps[i][j / kWidth] = scaled(sum, offsets[0][j / kWidth], j); });
    if (r.addition.addend) {
      each_of(
          steps, columns,
          DEPUTE_OF(x) { x = added(r.addition, x, (row + i) * step + column + j); });
    }
    const Requantizer requantize(p.ending.low, p.ending.high, r.out_zero);
    int8_t* out = static_cast<int8_t*>(p.out) + row * step + column;
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) requantize(out + i * step, steps[i], columns);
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
  auto* to = reinterpret_cast<int8_t*>(words);
  for (int64_t i = 0; i < count; i += kWidth) narrow_unsigned(to + i, quantizer(load(in + i)));
  return quantizer.result;
}

}  // namespace
}  // namespace depute::xnnpack
