// The matrix microkernel, and the loops that take it over a block.
#pragma once

#include "products.hpp"

namespace depute::xnnpack {
namespace {

DEPUTE_INLINE void fetch(const Ahead& ahead, int64_t offset) {
  const char* wanted = ahead.data + offset;
  for (int64_t i = ahead.rows; i > 0; --i, wanted += ahead.step) __builtin_prefetch(wanted, 0, 2);
}

// A panel streams through the first cache, so what is fetched much before its use is gone again.
template <int Vectors>
DEPUTE_INLINE void fetch_panel(const Word* weights) {
  constexpr int kLinesAhead = 17;
  DEPUTE_UNROLL
  for (int j = 0; j < Vectors * kWidth / kLineWords; ++j) {
    __builtin_prefetch(weights + (kLinesAhead + j) * kLineWords);
  }
}

// `in` is at word `k` of a strip. After the strip's end comes the next one's start.
template <int Rows>
DEPUTE_INLINE void fetch_rows(const Word* in, int64_t step, int64_t k, int64_t depth) {
  const int64_t lead = min(2 * kLineWords, depth);
  in += k + lead < depth ? lead : lead + Rows * step - depth;
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(in + i * step);
}

// As a float, it comes straight from memory.
DEPUTE_INLINE Words broadcast(const Word* from) {
  return Words(splat(*reinterpret_cast<const float*>(from)));
}

// Adds the products of one word of each row with one line of a panel, and moves to the next line.
template <class Sum, int Rows, int Vectors>
DEPUTE_INLINE void add_line(Sum (&sums)[Rows][Vectors], const Word* in, int64_t step,
                            const Word*& weights, Sum (&accumulate)(Sum, Words, Words)) {
  Words line[Vectors];
  DEPUTE_UNROLL
  for (int j = 0; j < Vectors; ++j, weights += kWidth) line[j] = load(weights);
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) {
    const Words x = broadcast(in + i * step);
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) sums[i][j] = accumulate(sums[i][j], x, line[j]);
  }
}

// For the kinds whose sums run the whole depth.
template <class Kind>
struct Tiles {
  static DEPUTE_INLINE int64_t lines(int64_t depth) { return depth + Kind::kTotals; }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void multiply_tile(const Product& p, int64_t row, int64_t column,
                                                      const Word* weights, const Ahead& ahead) {
    typename Kind::Sum sums[Rows][Vectors] = {};
    const int64_t step = p.in_step, depth = p.depth;
    const Word* in = p.in + row * step;
    int64_t k = 0;
    const auto fetch_lines = [&]() __attribute__((always_inline)) {
      fetch(ahead, k * Kind::kPerWord * sizeof(typename Kind::Item));
      fetch_rows<Rows>(in, step, k, depth);
    };
    for (; k + kLineWords <= depth; k += kLineWords) {
      fetch_lines();
      _Pragma("GCC unroll 2") for (int i = 0; i < kLineWords; ++i, ++in) {
        fetch_panel<Vectors>(weights);
        add_line(sums, in, step, weights, Kind::accumulate);
      }
    }
    if (k < depth) fetch_lines();
    _Pragma("GCC unroll 1") for (; k < depth; ++k, ++in) {
      add_line(sums, in, step, weights, Kind::accumulate);
    }
    Kind::finish(p, sums, weights, row, column);
  }

  static constexpr int kSmallRows = kTileRows;
  template <int Vectors>
  static DEPUTE_INLINE void multiply_small(const Product& p, int64_t row, int64_t column,
                                           const Word* weights) {
    typename Kind::Sum sums[kSmallRows][Vectors] = {};
    const Word* in = p.in + row * p.in_step;
    _Pragma("GCC unroll 1") for (const Word* end = in + p.depth; in != end; ++in) {
      add_line(sums, in, p.in_step, weights, Kind::accumulate);
    }
    Kind::finish(p, sums, weights, row, column);
  }
};

template <class Kind, int Rows = kTileRows, int Vectors = kTileVectors>
DEPUTE_INLINE void multiply_any_tile(const Product& p, int64_t row, int64_t rows, int64_t column,
                                     const Word* weights, const Ahead& ahead) {
  if constexpr (Vectors > 1 && Rows == kTileRows) {
    if (p.columns - column <= (Vectors - 1) * kWidth) {
      return multiply_any_tile<Kind, Rows, Vectors - 1>(p, row, rows, column, weights, ahead);
    }
  }
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return multiply_any_tile<Kind, Rows - 1, Vectors>(p, row, rows, column, weights, ahead);
    }
  }
  Kind::template multiply_tile<Rows, Vectors>(p, row, column, weights, ahead);
}

template <class Kind>
void multiply_from(const Product& p, int64_t first) {
  const int64_t strips = (p.rows - first + kTileRows - 1) / kTileRows;
  const int64_t tiles = strips * ((p.columns + kPanel - 1) / kPanel);
  const int64_t lines = Kind::lines(p.depth), share = (p.ahead.rows + tiles - 1) / tiles;
  int64_t unfetched = p.ahead.rows;
  Ahead ahead = p.ahead;
  for (int64_t row = first, left = strips; left > 0; --left) {
    // A strip of few rows cannot keep the multipliers busy, so the last ones share what is left.
    const int64_t rows = left > 3 ? kTileRows : (p.rows - row + left - 1) / left;
    for (int64_t column = 0; column < p.columns; column += kPanel) {
      unfetched -= ahead.rows = min(share, unfetched);
      multiply_any_tile<Kind>(p, row, rows, column, p.packed + column * lines, ahead);
      ahead.data += ahead.rows * ahead.step;
    }
    row += rows;
  }
}

template <class Kind>
void multiply(const Product& p) {
  multiply_from<Kind>(p, 0);
}

template <class Kind, int Vectors = kTileVectors>
__attribute__((noinline)) void multiply_small_panel(const Product& given, int64_t rows,
                                                    int64_t column) {
  if constexpr (Vectors > 1) {
    if (given.columns - column <= (Vectors - 1) * kWidth) {
      return multiply_small_panel<Kind, Vectors - 1>(given, rows, column);
    }
  }
  const Product p = given;
  const Word* panel = p.packed + column * Kind::lines(p.depth);
  for (int64_t row = 0; row < rows; row += Kind::kSmallRows) {
    Kind::template multiply_small<Vectors>(p, row, column, panel);
  }
}

// If a panel stays in the first cache, setting out and fetching for each tile would take about as
// long as its products.
template <class Kind>
void multiply_any_panel(const Product& p) {
  constexpr int64_t kMostWords = 6 << 10;
  if (p.ahead.rows > 0 || p.depth * min(p.columns, kPanel) > kMostWords) return multiply<Kind>(p);
  // One or two rows are too few to be left over.
  const int64_t rows =
      p.rows % Kind::kSmallRows ? (p.rows - 3) / Kind::kSmallRows * Kind::kSmallRows : p.rows;
  for (int64_t column = 0; column < p.columns; column += kPanel) {
    multiply_small_panel<Kind>(p, rows, column);
  }
  if (rows < p.rows) multiply_from<Kind>(p, rows);
}

}  // namespace
}  // namespace depute::xnnpack
