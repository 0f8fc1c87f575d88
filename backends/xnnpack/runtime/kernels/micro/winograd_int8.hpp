// The traits for an exact int8 Winograd F(4x4, 3x3) on x86. Transformed values are int16, and two
// channels form one 32-bit packed group.
//
// With the interpolation points ±1 and ±2, the transforms grow an input at most 100 times and a
// weight 49 times, so both fit in int16. Sums wrap modulo 2^32 and come out 576 = 9 * 64 times too
// large. 9 has an inverse modulo 2^32 but 64 does not, so only 26 bits of each result are
// recovered.
#pragma once

#include "int8_gemm.hpp"
#include "winograd.hpp"

namespace depute::xnnpack {
namespace {

struct Int8Winograd {
  using GemmTraits = Int8Winograd;
  using Element = int8_t;
  using Factor = int16_t;
  using Sum = Ints;
  using Total = Group32;
  static constexpr int64_t kKR = 2;
  static constexpr bool kColumnSums = false;
  static constexpr Factor kA = 1, kB = 2, kScale = 24;
  static constexpr int kLostBits = 6;
  static constexpr Group32 kInverseOfNine = 0x38e38e39;
  static_assert(kScale * kScale * kInverseOfNine == 1 << kLostBits);

  // Whether every output fits in 26 bits, for any input with this zero point.
  static bool sums_fit(const Weights& w, int32_t zero_point) {
    constexpr int64_t kLimit = int64_t{1} << (31 - kLostBits), kElements = kLanes<int8_t>;
    if (w.length * 128 * 255 < kLimit) return true;
    // Longer columns could overflow the int32 sums below.
    if (w.length >= 1 << 23) return false;
    for (int64_t column = 0; column < w.columns; ++column) {
      const int8_t* from = static_cast<const int8_t*>(w.data) + column * w.stride;
      Ints all = {}, positive = {};
      for (int64_t at = 0; at < w.length; at += kElements) {
        const Groups weights = load_bytes(from + at, w.length - at);
        all = Int8Traits::add_column_sum(all, weights);
        positive = Int8Traits::add_column_sum(positive, Groups(max(Bytes(weights), Bytes{})));
      }
      const int64_t up = reduce<int32_t>(positive), down = up - reduce<int32_t>(all);
      const int64_t above = 127 - zero_point, below = 128 + zero_point;
      if (max(above * up + below * down, below * up + above * down) >= kLimit) return false;
    }
    return true;
  }

  static DEPUTE_INLINE Shorts load_pixels(const int8_t* from, int32_t zero_point) {
#if defined(__AVX512F__)
    const Shorts x = Shorts(_mm512_cvtepi8_epi16(_mm256_loadu_epi8(from)));
#else
    const Shorts x =
        Shorts(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
    return x - int16_t(zero_point);
  }

  // Sign-extends the first or the second pair of bytes of each group to int16.
  template <int Half, size_t... I>
  static DEPUTE_INLINE Shorts pair_of(Groups x, std::index_sequence<I...>) {
    return Shorts(__builtin_shufflevector(Bytes(x), Bytes(x),
                                          (I / 4 * 4 + 2 * Half + I / 2 % 2)...)) >>
           8;
  }
  static DEPUTE_INLINE void read_taps(const int8_t* from, int64_t stride, int64_t columns,
                                      int64_t elements, Shorts* to) {
    const auto lanes = std::make_index_sequence<kLanes<int8_t>>();
    Groups square[kWidth];
    load_transposed<Int8Traits>(from, stride, columns, elements, square);
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      to[2 * j] = pair_of<0>(square[j], lanes), to[2 * j + 1] = pair_of<1>(square[j], lanes);
    }
  }

  static DEPUTE_INLINE Ints accumulate(Ints sum, Groups x, Groups weights) {
    return add_short_products(sum, Shorts(x), Shorts(weights));
  }
  // Stores the sums in whole vectors. A non-null `residual` is only a flag here: it means that the
  // sums are added to those already in the output.
  template <int Rows, int Vectors>
  static DEPUTE_INLINE void apply_epilogue(const Gemm& p, Ints (&sums)[Rows][Vectors],
                                           const Group32*, int64_t row, int64_t column) {
    const int64_t stride = p.out_stride;
    Group32* out = static_cast<Group32*>(p.out) + row * stride + column;
    if (p.epilogue.residual) {
      each_in_tile(sums, DEPUTE_ON(sum) { sum = Ints(Groups(sum) + load(out + i * stride + j)); });
    }
    each_in_tile(sums, DEPUTE_ON(sum) { store(out + i * stride + j, Groups(sum)); });
  }

  struct OutputWriter {
    DEPUTE_INLINE OutputWriter(const Gemm& p, int64_t column)
        : p(p),
          column(column),
          bias(Groups(load(p.requant.bias + column))),
          scales(load(p.requant.scales + column)) {}

    DEPUTE_INLINE void write(int64_t pixel, Groups v) const {
      const Ints sum = Ints(Groups(Ints(v * kInverseOfNine) >> kLostBits) + bias);
      const Requantization& r = p.requant;
      const int64_t at = pixel * p.out_stride + column;
      Floats x = __builtin_convertvector(sum, Floats) * scales;
      if (r.add.residual) x = add_residual(r.add, x, at);
      store_int8(static_cast<int8_t*>(p.out) + at, x, p.epilogue.low, p.epilogue.high, r.out_zero,
                 p.columns - column);
    }
    DEPUTE_INLINE Floats nan_flag() const { return Floats{}; }

    const Gemm& p;
    const int64_t column;
    const Groups bias;
    const Floats scales;
  };
};

}  // namespace
}  // namespace depute::xnnpack
