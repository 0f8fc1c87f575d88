// Kinds of word, how their weights are packed, and products that need no packing.
//
// A Kind says what a word is: `kPerWord` of a tensor's `Item`s, each `Stored` perhaps wider.
#pragma once

#include "depute/simd/vector.hpp"
#include "routines.hpp"

namespace depute::xnnpack {
namespace {

using namespace simd;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Words = Vector<Word>;

constexpr int64_t kWidth = kLanes<Word>;
// How many bytes ahead a plain stream of weights is fetched.
constexpr int64_t kFar = 4096;
// A tile of sums fills three quarters of the registers. A panel is the weights that it takes.
constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kPanel = kTileVectors * kWidth;

DEPUTE_INLINE int64_t round_up(int64_t x, int64_t unit) { return (x + unit - 1) / unit * unit; }

// NaN is kept.
DEPUTE_INLINE Floats clamp(Floats x, Floats low, Floats high) { return min(high, max(low, x)); }

// Calls `body(vector, row, column, lanes)` on a tile that has `columns` columns.
template <class V, int Rows, int Vectors, class Body>
DEPUTE_INLINE void each_of(V (&tile)[Rows][Vectors], int64_t columns, const Body& body) {
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) {
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      body(tile[i][j], i, j * kWidth, j + 1 < Vectors ? kWidth : columns - j * kWidth);
    }
  }
}
#define DEPUTE_OF(v)                                                   \
  [&](auto& v, [[maybe_unused]] int64_t i, [[maybe_unused]] int64_t j, \
      [[maybe_unused]] int64_t lanes) __attribute__((always_inline))

struct FloatKind {
  using Item = float;
  using Stored = float;
  using Sum = Floats;
  static constexpr int64_t kPerWord = 1;
  // Whether a panel ends with the sum of each column's weights.
  static constexpr bool kTotals = false;

  static DEPUTE_INLINE Words load_weights(const float* from, int64_t count) {
    return Words(load(from, count));
  }
  // Copies a vector's worth of an image into a row of words.
  static DEPUTE_INLINE void copy(const float* from, Stored* to) { store(to, load(from)); }
  static DEPUTE_INLINE Floats accumulate(Floats sum, Words x, Words weights) {
    return sum + Floats(x) * Floats(weights);
  }
  template <int Rows, int Vectors>
  static DEPUTE_INLINE void finish(const Product& p, Floats (&sums)[Rows][Vectors], const Word*,
                                   int64_t row, int64_t column) {
    const Ending& e = p.ending;
    const int64_t columns = p.columns - column, step = p.out_step;
    if (const float* bias = e.bias) {
      each_of(sums, columns, DEPUTE_OF(sum) { sum += load(bias + column + j); });
    }
    if (e.addend) {
      const float* addend = e.addend + row * step + column;
      each_of(sums, columns, DEPUTE_OF(sum) { sum += load(addend + i * step + j, lanes); });
    }
    const Floats low = splat(e.low), high = splat(e.high);
    if (e.low != -kInfinity<float> || e.high != kInfinity<float>) {
      each_of(sums, columns, [&](Floats& sum, auto...) { sum = clamp(sum, low, high); });
    }
    float* out = static_cast<float*>(p.out) + row * step + column;
    each_of(sums, columns, DEPUTE_OF(sum) { store(out + i * step + j, sum, lanes); });
  }
};

// Where a vector of columns starts in a packed group whose panels have `lines` lines.
struct Place {
  int64_t offset, step;

  DEPUTE_INLINE Place(int64_t column, int64_t columns, int64_t lines)
      : offset(column / kPanel * kPanel * lines + column % kPanel),
        step(min(kPanel, round_up(columns, kWidth) - column / kPanel * kPanel)) {}
};

// Reads a square of words, so that each vector has one word of each column. Lanes from `columns`
// on repeat the last.
template <class Kind>
DEPUTE_INLINE void read_square(const typename Kind::Item* from, int64_t step, int64_t columns,
                               int64_t items, Words (&square)[kWidth]) {
  if (columns >= kWidth && items >= kWidth * Kind::kPerWord) {
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j, from += step) {
      square[j] = Kind::load_weights(from, kWidth * Kind::kPerWord);
    }
  } else {
    Words ragged[kWidth];
    for (int64_t j = 0; j < kWidth; ++j) {
      ragged[j] = Kind::load_weights(from + min(j, columns - 1) * step, items);
    }
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j) square[j] = ragged[j];
  }
  transpose<Word>(square);
}

template <class Kind>
void pack(const Weights& weights, Word* packed) {
  const Weights w = weights;
  const int64_t depth = (w.length + Kind::kPerWord - 1) / Kind::kPerWord;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const Place place(column, w.columns, depth + Kind::kTotals);
    const auto* from = static_cast<const typename Kind::Item*>(w.data) + column * w.step;
    Word* to = packed + place.offset;
    [[maybe_unused]] typename Kind::Sum totals[4] = {};
    for (int64_t k = 0; k < depth; k += kWidth) {
      Words square[kWidth];
      const int64_t at = k * Kind::kPerWord;
      read_square<Kind>(from + at, w.step, w.columns - column, w.length - at, square);
      DEPUTE_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        if (k + j >= depth) break;
        store(to, square[j]);
        to += place.step;
        if constexpr (Kind::kTotals) totals[j % 4] = Kind::add_total(totals[j % 4], square[j]);
      }
    }
    if constexpr (Kind::kTotals) store(to, Words(totals[0] + totals[1] + totals[2] + totals[3]));
  }
}

[[maybe_unused]] void finish_transposed(const Product& given, const float* sums, int64_t step) {
  const Product p = given;
  for (int64_t row = 0; row < p.rows; row += kWidth) {
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      Words square[kWidth];
      read_square<FloatKind>(sums + column * step + row, step, p.columns - column, p.rows - row,
                             square);
      _Pragma("GCC unroll 1") for (int64_t i = 0; i < min(kWidth, p.rows - row); ++i) {
        Floats tile[1][1] = {{Floats(square[i])}};
        FloatKind::finish(p, tile, nullptr, row + i, column);
      }
    }
  }
}

// With few rows, the weights come from memory no faster than this uses them as they lie.
template <class Kind>
void dots(const Product& p, const Weights& w) {
  using Sum = typename Kind::Sum;
  using Lane = decltype(+Sum{}[0]);
  constexpr int kTogether = 4;
  Lane sums[kMostDotRows + 1][kGroupColumns] = {};
  const int64_t ahead = round_up(kFar / sizeof(typename Kind::Item), kTogether * w.step);
  Lane* const totals = sums[kMostDotRows];
  for (int64_t column = 0; column < p.columns; column += kTogether) {
    const typename Kind::Item* lines[kTogether];
    for (int j = 0; j < kTogether; ++j) {
      lines[j] =
          static_cast<const typename Kind::Item*>(w.data) + min(column + j, p.columns - 1) * w.step;
    }
    for (int64_t row = 0; row < p.rows; ++row) {
      const auto* in = reinterpret_cast<const float*>(p.in + row * p.in_step);
      Sum parts[kTogether] = {}, total[kTogether] = {};
      constexpr int64_t kItems = kWidth * Kind::kPerWord;
      const auto add = [&](int64_t at, int64_t items) __attribute__((always_inline)) {
        const Words x = Words(load(in + at / Kind::kPerWord, items));
        DEPUTE_UNROLL
        for (int j = 0; j < kTogether; ++j) {
          const Words weights = Kind::load_weights(lines[j] + at, items);
          __builtin_prefetch(lines[j] + at + ahead, 0, 2);
          parts[j] = Kind::accumulate(parts[j], x, weights);
          if constexpr (Kind::kTotals) total[j] = Kind::add_total(total[j], weights);
        }
      };
      int64_t at = 0;
      for (; at + kItems <= w.length; at += kItems) add(at, kItems);
      if (at < w.length) add(at, w.length - at);
      DEPUTE_UNROLL
      for (int j = 0; j < kTogether; ++j) {
        sums[row][column + j] = reduce<Lane>(parts[j]);
        if constexpr (Kind::kTotals) totals[column + j] = reduce<Lane>(total[j]);
      }
    }
  }
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      Sum tile[1][1] = {{load(sums[row] + column)}};
      Kind::finish(p, tile, reinterpret_cast<const Word*>(totals + column), row, column);
    }
  }
}

}  // namespace
}  // namespace depute::xnnpack
