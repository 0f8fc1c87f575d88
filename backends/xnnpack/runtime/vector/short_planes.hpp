// Exact Winograd for int8 on x86, in planes of 16 bits with two channels to a word.
//
// With the points 1 and 2, an input grows at most 100 times and a weight 49, so both fit. Sums wrap
// around in 32 bits, and come out 576 times too large. The factor 9 has an inverse, but 64 does
// not: results are known in 26 bits only, and `sums_fit` says whether those are enough.
#pragma once

#include "integers.hpp"
#include "winograd.hpp"

namespace depute::xnnpack {
namespace {

struct ShortPlanes {
  using Products = ShortPlanes;
  using Item = int8_t;
  using Factor = int16_t;
  using Sum = Ints;
  using Total = Word;
  static constexpr int64_t kPerWord = 2;
  static constexpr bool kTotals = false;
  static constexpr Factor kA = 1, kB = 2, kScale = 24;
  static constexpr int kLostBits = 6;
  static constexpr Word kOverNine = 0x38e38e39;
  static_assert(kScale * kScale * kOverNine == 1 << kLostBits);

  static bool sums_fit(const Weights& w, int32_t zero) {
    constexpr int64_t kLimit = int64_t{1} << (31 - kLostBits), kItems = kLanes<int8_t>;
    if (w.length * 128 * 255 < kLimit) return true;
    // The totals below might wrap.
    if (w.length >= 1 << 23) return false;
    for (int64_t column = 0; column < w.columns; ++column) {
      const int8_t* from = static_cast<const int8_t*>(w.data) + column * w.step;
      Ints all = {}, positive = {};
      for (int64_t at = 0; at < w.length; at += kItems) {
        const Words weights = load_bytes(from + at, w.length - at);
        all = IntegerKind::add_total(all, weights);
        positive = IntegerKind::add_total(positive, Words(max(Bytes(weights), Bytes{})));
      }
      const int64_t up = reduce<int32_t>(positive), down = up - reduce<int32_t>(all);
      const int64_t above = 127 - zero, below = 128 + zero;
      if (max(above * up + below * down, below * up + above * down) >= kLimit) return false;
    }
    return true;
  }

  static DEPUTE_INLINE Shorts load_pixels(const int8_t* from, int32_t zero) {
#if defined(__AVX512F__)
    const Shorts x = Shorts(_mm512_cvtepi8_epi16(_mm256_loadu_epi8(from)));
#else
    const Shorts x =
        Shorts(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
    return x - int16_t(zero);
  }

  // The first or the second two bytes of each word, widened.
  template <int Half, size_t... I>
  static DEPUTE_INLINE Shorts pair_of(Words x, std::index_sequence<I...>) {
    return Shorts(__builtin_shufflevector(Bytes(x), Bytes(x),
                                          (I / 4 * 4 + 2 * Half + I / 2 % 2)...)) >>
           8;
  }
  static DEPUTE_INLINE void read_taps(const int8_t* from, int64_t step, int64_t columns,
                                      int64_t items, Shorts* to) {
    const auto lanes = std::make_index_sequence<kLanes<int8_t>>();
    Words square[kWidth];
    read_square<IntegerKind>(from, step, columns, items, square);
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      to[2 * j] = pair_of<0>(square[j], lanes), to[2 * j + 1] = pair_of<1>(square[j], lanes);
    }
  }

  static DEPUTE_INLINE Ints accumulate(Ints sum, Words x, Words weights) {
    return add_short_products(sum, Shorts(x), Shorts(weights));
  }
  // Into a plane, which has room for whole vectors. The addend is its earlier sums.
  template <int Rows, int Vectors>
  static DEPUTE_INLINE void finish(const Product& p, Ints (&sums)[Rows][Vectors], const Word*,
                                   int64_t row, int64_t column) {
    const int64_t step = p.out_step;
    Word* out = static_cast<Word*>(p.out) + row * step + column;
    if (p.ending.addend) {
      each_of(sums, 0, DEPUTE_OF(sum) { sum = Ints(Words(sum) + load(out + i * step + j)); });
    }
    each_of(sums, 0, DEPUTE_OF(sum) { store(out + i * step + j, Words(sum)); });
  }

  struct Results {
    DEPUTE_INLINE Results(const Product& p, int64_t column)
        : p(p),
          column(column),
          bias(Words(load(p.rescaling.bias + column))),
          scales(load(p.rescaling.scales + column)) {}

    DEPUTE_INLINE void write(int64_t pixel, Words v) const {
      const Ints sum = Ints(Words(Ints(v * kOverNine) >> kLostBits) + bias);
      const Rescaling& r = p.rescaling;
      const int64_t at = pixel * p.out_step + column;
      Floats steps = __builtin_convertvector(sum, Floats) * scales;
      if (r.addition.addend) steps = added(r.addition, steps, at);
      store_steps(static_cast<int8_t*>(p.out) + at, steps, p.ending.low, p.ending.high, r.out_zero,
                  p.columns - column);
    }
    DEPUTE_INLINE Floats poison() const { return Floats{}; }

    const Product& p;
    const int64_t column;
    const Words bias;
    const Floats scales;
  };
};

}  // namespace
}  // namespace depute::xnnpack
