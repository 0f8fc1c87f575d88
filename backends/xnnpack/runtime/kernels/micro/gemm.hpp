// The GEMM loops for every data type: the K loop of one MR x NR tile, the loops over the tiles of a
// block, and a GEMV that needs no packing.
//
// A is row-major and is read in place, in strips of MR rows. B is packed into panels of NR columns.
// K counts 32-bit packed groups (one float, two int16 or four int8). The `Traits` argument supplies
// the multiply-add and the epilogue.
#pragma once

#include <type_traits>

#include "packing.hpp"

namespace depute::xnnpack {
namespace {

// Prefetches into L2 the cache line at `offset` in each row of the range.
DEPUTE_INLINE void prefetch_range(const PrefetchRange& range, int64_t offset) {
  const char* line = range.data + offset;
  for (int64_t i = range.rows; i > 0; --i, line += range.stride) __builtin_prefetch(line, 0, 2);
}

// Prefetches a panel into L1. The distance is short, since the panel itself soon evicts the lines.
template <int Vectors>
DEPUTE_INLINE void prefetch_panel(const Group32* weights) {
  constexpr int kLinesAhead = 17;
  DEPUTE_UNROLL
  for (int j = 0; j < Vectors * kWidth / kCacheLine; ++j) {
    __builtin_prefetch(weights + (kLinesAhead + j) * kCacheLine);
  }
}

// Prefetches ahead of `in`, which is at position `k` in a strip of A, and on into the next strip.
template <int Rows>
DEPUTE_INLINE void prefetch_rows(const Group32* in, int64_t stride, int64_t k, int64_t k_size) {
  const int64_t lead = min(2 * kCacheLine, k_size);
  in += k + lead < k_size ? lead : lead + Rows * stride - k_size;
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(in + i * stride);
}

// Loading the group as a float lets the compiler broadcast it straight from memory.
DEPUTE_INLINE Groups broadcast(const Group32* from) {
  return Groups(splat(*reinterpret_cast<const float*>(from)));
}

// Accumulates one packed group of each row of A times one row of a panel, and advances `weights`.
template <class Sum, int Rows, int Vectors>
DEPUTE_INLINE void update_tile(Sum (&sums)[Rows][Vectors], const Group32* in, int64_t stride,
                               const Group32*& weights, Sum (&accumulate)(Sum, Groups, Groups)) {
  const auto read_a = [&](int i) { return *reinterpret_cast<const float*>(in + i * stride); };
  gemm_update(sums, read_a, weights, accumulate);
  weights += Vectors * kWidth;
}

// The microkernel for types whose sums stay in registers for the whole of K.
template <class Traits>
struct Microkernel {
  static DEPUTE_INLINE int64_t panel_rows(int64_t k_size) { return k_size + Traits::kColumnSums; }

  // For fp32 on NEON, accumulates up to `count` groups, four at a time, and returns how many it
  // did. For any other type or target, it does nothing and returns 0.
  template <class Tile>
  static DEPUTE_INLINE int64_t update_by_lanes([[maybe_unused]] Tile& sums,
                                               [[maybe_unused]] const Group32* in,
                                               [[maybe_unused]] int64_t stride,
                                               [[maybe_unused]] const Group32*& weights,
                                               [[maybe_unused]] int64_t count) {
    if constexpr (kMultipliesByLane && std::is_same_v<Traits, F32Traits>) {
      const auto *a = reinterpret_cast<const float*>(in), *end = a + count / 4 * 4;
      const auto* b = reinterpret_cast<const float*>(weights);
      for (; a != end; a += 4)
        gemm_update_four(sums, a, stride, b, std::extent_v<Tile, 1> * kWidth);
      weights = reinterpret_cast<const Group32*>(b);
      return count / 4 * 4;
    }
    return 0;
  }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void multiply_tile(const Gemm& p, int64_t row, int64_t column,
                                                      const Group32* weights,
                                                      const PrefetchRange& prefetch) {
    typename Traits::Sum sums[Rows][Vectors] = {};
    const int64_t stride = p.in_stride, k_size = p.k_size;
    const Group32* in = p.in + row * stride;
    int64_t k = 0;
    const auto prefetch_next = [&]() __attribute__((always_inline)) {
      prefetch_range(prefetch, k * Traits::kKR * sizeof(typename Traits::Element));
      // NEON's narrow tile spends so long on a line of A that the hardware prefetcher keeps up.
      if (!kMultipliesByLane) prefetch_rows<Rows>(in, stride, k, k_size);
    };
    for (; k + kCacheLine <= k_size; k += kCacheLine) {
      prefetch_next();
      if (update_by_lanes(sums, in, stride, weights, kCacheLine)) {
        in += kCacheLine;
        continue;
      }
      _Pragma("GCC unroll 2") for (int i = 0; i < kCacheLine; ++i, ++in) {
        prefetch_panel<Vectors>(weights);
        update_tile(sums, in, stride, weights, Traits::accumulate);
      }
    }
    if (k < k_size) prefetch_next();
    _Pragma("GCC unroll 1") for (; k < k_size; ++k, ++in) {
      update_tile(sums, in, stride, weights, Traits::accumulate);
    }
    Traits::apply_epilogue(p, sums, weights, row, column);
  }

  // The same tile without prefetching, for a panel that is already in L1.
  static constexpr int kL1Rows = kMR;
  template <int Vectors>
  static DEPUTE_INLINE void multiply_tile_in_l1(const Gemm& p, int64_t row, int64_t column,
                                                const Group32* weights) {
    typename Traits::Sum sums[kL1Rows][Vectors] = {};
    const Group32* in = p.in + row * p.in_stride;
    const Group32* const end = in + p.k_size;
    in += update_by_lanes(sums, in, p.in_stride, weights, p.k_size);
    _Pragma("GCC unroll 1") for (; in != end; ++in) {
      update_tile(sums, in, p.in_stride, weights, Traits::accumulate);
    }
    Traits::apply_epilogue(p, sums, weights, row, column);
  }
};

// Calls the smallest instance of the microkernel that covers `rows` and the remaining columns.
template <class Kernel, int Rows = kMR, int Vectors = kNRVectors>
DEPUTE_INLINE void dispatch_tile(const Gemm& p, int64_t row, int64_t rows, int64_t column,
                                 const Group32* weights, const PrefetchRange& prefetch) {
  if constexpr (Vectors > 1 && Rows == kMR) {
    if (p.columns - column <= (Vectors - 1) * kWidth) {
      return dispatch_tile<Kernel, Rows, Vectors - 1>(p, row, rows, column, weights, prefetch);
    }
  }
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return dispatch_tile<Kernel, Rows - 1, Vectors>(p, row, rows, column, weights, prefetch);
    }
  }
  Kernel::template multiply_tile<Rows, Vectors>(p, row, column, weights, prefetch);
}

// Multiplies the rows from `first` on. Each tile prefetches an equal share of the prefetch range.
template <class Kernel>
void multiply_from(const Gemm& p, int64_t first) {
  const int64_t strips = (p.rows - first + kMR - 1) / kMR;
  const int64_t tiles = strips * ((p.columns + kPanelWidth - 1) / kPanelWidth);
  const int64_t panel_rows = Kernel::panel_rows(p.k_size),
                share = (p.prefetch.rows + tiles - 1) / tiles;
  int64_t unassigned = p.prefetch.rows;
  PrefetchRange prefetch = p.prefetch;
  for (int64_t row = first, left = strips; left > 0; --left) {
    // A short strip cannot keep the FMA units busy, so the last three strips split the rest evenly.
    const int64_t rows = left > 3 ? kMR : (p.rows - row + left - 1) / left;
    for (int64_t column = 0; column < p.columns; column += kPanelWidth) {
      unassigned -= prefetch.rows = min(share, unassigned);
      dispatch_tile<Kernel>(p, row, rows, column, p.packed + column * panel_rows, prefetch);
      prefetch.data += prefetch.rows * prefetch.stride;
    }
    row += rows;
  }
}

template <class Kernel>
void multiply(const Gemm& p) {
  multiply_from<Kernel>(p, 0);
}

template <class Kernel, int Vectors = kNRVectors>
__attribute__((noinline)) void multiply_panel_in_l1(const Gemm& given, int64_t rows,
                                                    int64_t column) {
  if constexpr (Vectors > 1) {
    if (given.columns - column <= (Vectors - 1) * kWidth) {
      return multiply_panel_in_l1<Kernel, Vectors - 1>(given, rows, column);
    }
  }
  const Gemm p = given;
  const Group32* panel = p.packed + column * Kernel::panel_rows(p.k_size);
  for (int64_t row = 0; row < rows; row += Kernel::kL1Rows) {
    Kernel::template multiply_tile_in_l1<Vectors>(p, row, column, panel);
  }
}

// Multiplies a block. If a panel fits in L1, the setup and prefetching for each tile would take as
// long as its arithmetic, so a simpler loop runs all rows over one panel at a time.
template <class Kernel>
void multiply_block(const Gemm& p) {
  constexpr int64_t kMaxL1Groups = 6 << 10;
  if (p.prefetch.rows > 0 || p.k_size * min(p.columns, kPanelWidth) > kMaxL1Groups)
    return multiply<Kernel>(p);
  // The L1 loop takes whole strips. Leave the general loop either no rows or at least three.
  const int64_t rows =
      p.rows % Kernel::kL1Rows ? (p.rows - 3) / Kernel::kL1Rows * Kernel::kL1Rows : p.rows;
  for (int64_t column = 0; column < p.columns; column += kPanelWidth) {
    multiply_panel_in_l1<Kernel>(p, rows, column);
  }
  if (rows < p.rows) multiply_from<Kernel>(p, rows);
}

// Transposes column-major sums, applies the epilogue and stores the result.
[[maybe_unused]] void transposed_epilogue(const Gemm& given, const float* sums, int64_t stride) {
  const Gemm p = given;
  for (int64_t row = 0; row < p.rows; row += kWidth) {
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      Groups square[kWidth];
      load_transposed<F32Traits>(sums + column * stride + row, stride, p.columns - column,
                                 p.rows - row, square);
      _Pragma("GCC unroll 1") for (int64_t i = 0; i < min(kWidth, p.rows - row); ++i) {
        Floats tile[1][1] = {{Floats(square[i])}};
        F32Traits::apply_epilogue(p, tile, nullptr, row + i, column);
      }
    }
  }
}

// Dot products of a few rows with unpacked weights, four columns at a time. With so few rows the
// time is that of reading the weights from memory, and packing would only add to it.
template <class Traits>
void gemv(const Gemm& p, const Weights& w) {
  using Sum = typename Traits::Sum;
  using Lane = decltype(+Sum{}[0]);
  constexpr int kTogether = 4;
  Lane sums[kMaxGemvRows + 1][kNC] = {};
  const int64_t distance =
      round_up(kPrefetchBytes / sizeof(typename Traits::Element), kTogether * w.stride);
  Lane* const column_sums = sums[kMaxGemvRows];
  for (int64_t column = 0; column < p.columns; column += kTogether) {
    const typename Traits::Element* columns[kTogether];
    for (int j = 0; j < kTogether; ++j) {
      columns[j] = static_cast<const typename Traits::Element*>(w.data) +
                   min(column + j, p.columns - 1) * w.stride;
    }
    for (int64_t row = 0; row < p.rows; ++row) {
      const auto* in = reinterpret_cast<const float*>(p.in + row * p.in_stride);
      Sum parts[kTogether] = {}, weight_sums[kTogether] = {};
      constexpr int64_t kElements = kWidth * Traits::kKR;
      const auto add = [&](int64_t at, int64_t elements) __attribute__((always_inline)) {
        const Groups x = Groups(load(in + at / Traits::kKR, elements));
        DEPUTE_UNROLL
        for (int j = 0; j < kTogether; ++j) {
          const Groups weights = Traits::load_weights(columns[j] + at, elements);
          __builtin_prefetch(columns[j] + at + distance, 0, 2);
          parts[j] = Traits::accumulate(parts[j], x, weights);
          if constexpr (Traits::kColumnSums)
            weight_sums[j] = Traits::add_column_sum(weight_sums[j], weights);
        }
      };
      int64_t at = 0;
      for (; at + kElements <= w.length; at += kElements) add(at, kElements);
      if (at < w.length) add(at, w.length - at);
      DEPUTE_UNROLL
      for (int j = 0; j < kTogether; ++j) {
        sums[row][column + j] = reduce<Lane>(parts[j]);
        if constexpr (Traits::kColumnSums) column_sums[column + j] = reduce<Lane>(weight_sums[j]);
      }
    }
  }
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      Sum tile[1][1] = {{load(sums[row] + column)}};
      Traits::apply_epilogue(p, tile, reinterpret_cast<const Group32*>(column_sums + column), row,
                             column);
    }
  }
}

}  // namespace
}  // namespace depute::xnnpack
