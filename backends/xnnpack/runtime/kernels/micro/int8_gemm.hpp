// The int8 GEMM for x86: its multiply-add, its requantizing epilogue, and dynamic quantization.
//
// Four int8 along K form one 32-bit packed group. The instructions multiply uint8 by int8, so 128
// is added to the activations. The epilogue subtracts the resulting zero point times the sum of
// each column's weights. Without VNNI, only the GEMV uses this file's multiply-add.
#pragma once

#include "gemm.hpp"
#include "int8_convert.hpp"

namespace depute::xnnpack {
namespace {

DEPUTE_INLINE RowQuantization row_quantization(const Gemm& p, int64_t row) {
  return *reinterpret_cast<const RowQuantization*>(p.requant.rows + row * p.in_stride);
}

constexpr Group32 kByteOnes = 0x01010101, kShortOnes = 0x00010001, kEvenBytes = 0x00ff00ff;

// Loads `count` bytes, and takes the remaining bytes of the vector from `fill`.
DEPUTE_INLINE Groups load_bytes(const void* from, int64_t count, Groups fill = Groups{}) {
#if defined(__AVX512F__)
  return Groups(
      _mm512_mask_loadu_epi8(__m512i(fill), count >= 64 ? ~0ull : (1ull << count) - 1, from));
#else
  constexpr Bytes kLane = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                           16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  const Bytes all = load(static_cast<const int8_t*>(from));
  return Groups(count >= 32 ? all : kLane < int8_t(count) ? all : Bytes(fill));
#endif
}

// Multiplies bytes, and adds adjacent products to int16 with saturation.
DEPUTE_INLINE Shorts pair_products(Groups unsigned_bytes, Groups signed_bytes) {
  Shorts pairs;
  asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(unsigned_bytes), "v"(signed_bytes));
  return pairs;
}

// Multiplies int16, and adds adjacent products to the int32 lanes of `sum`.
DEPUTE_INLINE Ints add_short_products(Ints sum, Shorts a, Shorts b) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  // With intrinsics, GCC schedules all multiplications first and runs out of registers.
  Ints product;
  asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(product) : "v"(a), "v"(b));
#endif
  return sum;
}

// The even and the odd bytes of a vector, each widened to int16.
struct Widened {
  Shorts even, odd;

  static DEPUTE_INLINE Widened of_signed(Groups x) { return {Shorts(x << 8) >> 8, Shorts(x) >> 8}; }
  static DEPUTE_INLINE Widened of_unsigned(Groups x) {
    return {Shorts(x & kEvenBytes), Shorts(Vector<uint16_t>(x) >> 8)};
  }
};

DEPUTE_INLINE Ints add_products(Ints sum, const Widened& a, const Widened& b) {
  return add_short_products(add_short_products(sum, a.even, b.even), a.odd, b.odd);
}

struct Int8Traits {
  using Element = int8_t;
  using Stored = uint8_t;
  using Sum = Ints;
  static constexpr int64_t kKR = 4;
  static constexpr bool kColumnSums = true;

  static DEPUTE_INLINE Groups load_weights(const int8_t* from, int64_t count) {
    return load_bytes(from, count);
  }
  static DEPUTE_INLINE void copy(const int8_t* from, Stored* to) {
    store(to, Vector<Stored>(load(from)) ^ 0x80);
  }
#if defined(__AVX512VNNI__)
  static DEPUTE_INLINE Ints accumulate(Ints sum, Groups x, Groups weights) {
    // With the intrinsic, GCC copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
  static DEPUTE_INLINE Ints add_column_sum(Ints sum, Groups weights) {
    return accumulate(sum, splat(kByteOnes), weights);
  }
#else
  static DEPUTE_INLINE Ints accumulate(Ints sum, Groups x, Groups weights) {
    return add_products(sum, Widened::of_unsigned(x), Widened::of_signed(weights));
  }
  static DEPUTE_INLINE Ints add_column_sum(Ints sum, Groups weights) {
    return add_short_products(sum, pair_products(splat(kByteOnes), weights),
                              Shorts(splat(kShortOnes)));
  }
#endif

  // Without `HasColumnSums`, the input's zero point has already been subtracted from A.
  template <bool HasColumnSums = true, int Rows, int Vectors>
  static DEPUTE_INLINE void apply_epilogue(const Gemm& p, Ints (&sums)[Rows][Vectors],
                                           const Group32* column_sums, int64_t row,
                                           int64_t column) {
    const Requantization r = p.requant;
    const int64_t columns = p.columns - column, stride = p.out_stride;
    const auto scaled = [&](Ints sum, Groups offset, int64_t j) __attribute__((always_inline)) {
      return __builtin_convertvector(Ints(Groups(sum) + offset), Floats) *
             load(r.scales + column + j);
    };
    const auto zero_point_term = [&](int32_t zero, int64_t j) __attribute__((always_inline)) {
      return HasColumnSums ? load(column_sums + j) * Group32(zero) : Groups{};
    };
    if (r.rows) {
      Floats reals[Rows][Vectors];
      each_in_tile(
          sums, DEPUTE_ON(sum) {
            const RowQuantization q = row_quantization(p, row + i);
            reals[i][j / kWidth] = scaled(sum, zero_point_term(-q.zero_point, j), j) * q.scale;
          });
      return F32Traits::apply_epilogue(p, reals, nullptr, row, column);
    }
    Groups offsets[1][Vectors];
    each_in_tile(
        offsets, DEPUTE_ON(offset) {
          offset = Groups(load(r.bias + column + j)) - zero_point_term(r.in_zero, j);
        });
    Floats results[Rows][Vectors];
    each_in_tile(
        sums, DEPUTE_ON(sum) { results[i][j / kWidth] = scaled(sum, offsets[0][j / kWidth], j); });
    if (r.add.residual) {
      each_in_tile(
          results, DEPUTE_ON(x) { x = add_residual(r.add, x, (row + i) * stride + column + j); });
    }
    const Requantizer requantize(p.epilogue.low, p.epilogue.high, r.out_zero);
    int8_t* out = static_cast<int8_t*>(p.out) + row * stride + column;
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) requantize(out + i * stride, results[i], columns);
  }
};

// Quantizes a row to uint8 by its own range, which is widened to include 0. A row with NaN or
// infinity gets a scale of NaN, so all its results are NaN.
struct RowQuantizer {
  DEPUTE_INLINE RowQuantizer(const float* in, int64_t count) {
    Floats lowest = {}, highest = {}, nan_flag = {};
    each_vector<float>(
        count, DEPUTE_EACH(i, n) {
          const Floats x = load(in + i, n);
          lowest = min(x, lowest), highest = max(x, highest);
          nan_flag = Floats(Groups(nan_flag) | Groups(x - x));
        });
    const float low = -reduce<float, true>(-lowest), high = reduce<float, true>(highest);
    const float scale = max(high / 255 - low / 255, 0x1p-126f);
    inverse = 1 / scale;
    const int32_t zero = round_and_add(clamp(splat(-low * inverse), Floats{}, splat(255.f)), 0)[0];
    result = {scale + reduce<float>(nan_flag), zero};
  }

  DEPUTE_INLINE Ints operator()(Floats x) const {
    const float zero = result.zero_point;
    return round_and_add(clamp(x * inverse, splat(-zero), splat(255 - zero)), result.zero_point);
  }

  float inverse;
  RowQuantization result;
};

RowQuantization quantize_row(const float* in, int64_t count, Group32* out) {
  const RowQuantizer quantizer(in, count);
  auto* to = reinterpret_cast<int8_t*>(out);
  for (int64_t i = 0; i < count; i += kWidth) narrow_unsigned(to + i, quantizer(load(in + i)));
  return quantizer.result;
}

}  // namespace
}  // namespace depute::xnnpack
