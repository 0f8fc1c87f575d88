// The inner loops of GEMMs and convolutions: packing, the tiles around the microkernel, dot
// products, and the stencil of a depthwise convolution.
#pragma once

#include <type_traits>

#include "depute/simd/gemm.hpp"
#include "kernels/simd/routines.hpp"

namespace depute::simd {
namespace {

// Transposes as many rows as a vector has lanes: to[k * to_stride + j] = from[j * from_stride + k].
// If only `count` rows exist, the last is repeated, so that unused lanes hold no slow denormals.
template <class T>
DEPUTE_INLINE void transpose_strip(const T* from, int64_t from_stride, int64_t count,
                                   int64_t k_size, T* to, int64_t to_stride) {
  int64_t k = 0;
  for (; k + kLanes<T> <= k_size; k += kLanes<T>) {
    Vector<T> rows[kLanes<T>];
    DEPUTE_UNROLL
    for (int64_t j = 0; j < kLanes<T>; ++j) {
      const T* row = from + min(j, count - 1) * from_stride + k;
      rows[j] = load(row);
      // The rows are too many and too short for the hardware prefetcher to follow.
      __builtin_prefetch(row + kLanes<T> * from_stride);
    }
    transpose<T>(rows);
    DEPUTE_UNROLL
    for (int64_t j = 0; j < kLanes<T>; ++j) store(to + (k + j) * to_stride, rows[j]);
  }
  for (; k < k_size; ++k) {
    for (int64_t j = 0; j < kLanes<T>; ++j) {
      to[k * to_stride + j] = from[min(j, count - 1) * from_stride + k];
    }
  }
}

template <class T>
void pack(Matrix<T> b, int64_t k_size, int64_t columns, Panels<T> to) {
  constexpr int64_t width = kNR<T>;
  const auto place = [&](uint64_t j) { return to.data + j / width * to.panel_stride + j % width; };
  if (b.column_stride != 1) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      transpose_strip(b.data + j * b.column_stride, b.column_stride, columns - j, k_size, place(j),
                      to.row_stride);
    }
    return;
  }
  for (int64_t k = 0; k < k_size; ++k) {
    const T* row = b.data + k * b.row_stride;
    each_vector<T>(
        columns, DEPUTE_EACH(j, n) {
          store(place(j) + k * to.row_stride, load(row + j, n));
          __builtin_prefetch(row + j + 4 * b.row_stride);
        });
  }
}

// Computes one tile of c. `a` is read in place, an element at a time, so only `b` is ever packed.
template <class T, int Rows, int Vectors>
DEPUTE_INLINE void multiply_tile(const GemmCall<T>& p, int64_t row, int64_t column, const T* b,
                                 T* c, int64_t c_stride, const T* column_bias) {
  Vector<T> sums[Rows][Vectors] = {};
  const int64_t a_row = p.a.row_stride, a_stride = p.a.column_stride, b_stride = p.b.row_stride;
  const T* a = p.a.data + row * a_row;
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(p.c + (row + i) * p.c_stride + column, 1);
  int64_t k = p.k_size;
  if constexpr (Rows == 1) {
    // One row has too few accumulators to hide the FMA latency, so use four sets of them in turn.
    Vector<T> sets[4][1][Vectors] = {};
    for (; k >= 4; k -= 4) {
      DEPUTE_UNROLL
      for (int i = 0; i < 4; ++i, a += a_stride, b += b_stride)
        gemm_update(sets[i], [&](int) { return *a; }, b);
    }
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j)
      sums[0][j] = (sets[0][0][j] + sets[1][0][j]) + (sets[2][0][j] + sets[3][0][j]);
  }
  if constexpr (kMultipliesByLane && std::is_same_v<T, float>) {
    for (; a_stride == 1 && k >= 4; k -= 4, a += 4) gemm_update_four(sums, a, a_row, b, b_stride);
  }
  _Pragma("GCC unroll 2") for (; k > 0; --k, a += a_stride, b += b_stride) {
    gemm_update(sums, [&](int i) { return a[i * a_row]; }, b);
  }
  using V = Vector<T>;
  if (p.accumulate)
    each_in_tile(sums, [&](V& sum, int i, int j) { sum += load(c + i * c_stride + j); });
  if (p.row_bias) each_in_tile(sums, [&](V& sum, int i, int) { sum += p.row_bias[row + i]; });
  if (column_bias) each_in_tile(sums, [&](V& sum, int, int j) { sum += load(column_bias + j); });
  each_in_tile(sums, [&](V& sum, int i, int j) { store(c + i * c_stride + j, sum); });
}

// Calls the narrowest instance of `multiply_tile` that covers `columns`.
template <class T, int Rows, int Vectors = kNRVectors>
__attribute__((noinline)) void multiply_columns(const GemmCall<T>& p, int64_t row, int64_t column,
                                                int64_t columns, const T* b, T* c, int64_t c_stride,
                                                const T* column_bias) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes<T>) {
      return multiply_columns<T, Rows, Vectors - 1>(p, row, column, columns, b, c, c_stride,
                                                    column_bias);
    }
  }
  multiply_tile<T, Rows, Vectors>(p, row, column, b, c, c_stride, column_bias);
}

// Computes `Rows` rows of c. Those rows of `a` stay in the L1 cache while b's packed panels stream
// in from L2.
template <class T, int Rows>
void multiply_strip(const GemmCall<T>& p, int64_t row) {
  constexpr int64_t width = kNR<T>;
  const T* b = p.b.data;
  for (int64_t column = 0; column < p.columns; column += width, b += p.b.panel_stride) {
    const int64_t columns = min(width, p.columns - column);
    T* c = p.c + row * p.c_stride + column;
    const T* bias = p.column_bias ? p.column_bias + column : nullptr;
    if (columns % kLanes<T> == 0) {
      multiply_columns<T, Rows>(p, row, column, columns, b, c, p.c_stride, bias);
      continue;
    }
    // A partial tile is computed in a buffer of full width, whose extra last row holds the bias.
    T whole[Rows + 1][width];
    const auto read = [&](const T* from, T* to) {
      each_vector<T>(columns, DEPUTE_EACH(j, n) { store(to + j, load(from + j, n)); });
    };
    if (bias) read(bias, whole[Rows]);
    for (int i = 0; p.accumulate && i < Rows; ++i) read(c + i * p.c_stride, whole[i]);
    multiply_columns<T, Rows>(p, row, column, columns, b, whole[0], width,
                              bias ? whole[Rows] : nullptr);
    for (int i = 0; i < Rows; ++i, c += p.c_stride) {
      each_vector<T>(columns, DEPUTE_EACH(j, n) { store(c + j, load(whole[i] + j), n); });
    }
  }
}

template <class T>
void multiply(const GemmCall<T>& p) {
  int64_t row = 0;
  // A tile of two rows cannot keep the FMA units busy, so eight rows are split as four and four.
  for (; p.rows - row >= kMR && p.rows - row != 8; row += kMR) {
    multiply_strip<T, kMR>(p, row);
  }
  for (; p.rows - row >= 4; row += 4) multiply_strip<T, 4>(p, row);
  for (; p.rows - row >= 2; row += 2) multiply_strip<T, 2>(p, row);
  if (row < p.rows) multiply_strip<T, 1>(p, row);
}

template <class T, int Rows>
DEPUTE_INLINE void dot_rows(const T* x, const T* rows, int64_t row_stride, int64_t k_size, T* out) {
  Vector<T> sums[Rows] = {};
  each_vector<T>(
      k_size, DEPUTE_EACH(k, n) {
        const Vector<T> factor = load(x + k, n);
        DEPUTE_UNROLL
        for (int j = 0; j < Rows; ++j) {
          sums[j] += factor * load(rows + j * row_stride + k, n);
          __builtin_prefetch(rows + (j + Rows) * row_stride + k);
        }
      });
  DEPUTE_UNROLL
  for (int j = 0; j < Rows; ++j) out[j] = reduce<T>(sums[j]);
}

template <class T>
void dots(const T* x, const T* rows, int64_t row_stride, int64_t k_size, int64_t count, T* out) {
  int64_t j = 0;
  for (; j + 4 <= count; j += 4)
    dot_rows<T, 4>(x, rows + j * row_stride, row_stride, k_size, out + j);
  for (; j < count; ++j) dot_rows<T, 1>(x, rows + j * row_stride, row_stride, k_size, out + j);
}

// Computes `Count` output vectors at once, which hides the latency of each sum.
template <class T, int Count>
DEPUTE_INLINE void stencil_vectors(const Stencil<T>& s, const T* in, int64_t in_stride, T* out,
                                   int64_t out_stride, int64_t lanes) {
  Vector<T> sums[Count];
  DEPUTE_UNROLL
  for (int i = 0; i < Count; ++i) sums[i] = splat(s.bias);
  for (int64_t t = 0; t < s.taps; ++t) {
    DEPUTE_UNROLL
    for (int i = 0; i < Count; ++i)
      sums[i] += s.weights[t] * load(in + s.offsets[t] + i * in_stride);
  }
  DEPUTE_UNROLL
  for (int i = 0; i < Count; ++i) store(out + i * out_stride, sums[i], lanes);
}

template <class T>
void stencil(const Stencil<T>& s) {
  constexpr int kCount = 7;
  const T* in = s.in;
  T* out = s.out;
  int64_t y = 0;
  for (; y + kCount <= s.rows; y += kCount, in += kCount * s.in_stride, out += kCount * s.columns) {
    each_vector<T>(
        s.columns, DEPUTE_EACH(x, n) {
          stencil_vectors<T, kCount>(s, in + x, s.in_stride, out + x, s.columns, n);
        });
  }
  for (; y < s.rows; ++y, in += s.in_stride, out += s.columns) {
    int64_t x = 0;
    for (; x + 4 * kLanes<T> <= s.columns; x += 4 * kLanes<T>) {
      stencil_vectors<T, 4>(s, in + x, kLanes<T>, out + x, kLanes<T>, kLanes<T>);
    }
    for (; x < s.columns; x += kLanes<T>) {
      stencil_vectors<T, 1>(s, in + x, 0, out + x, 0, s.columns - x);
    }
  }
}

}  // namespace
}  // namespace depute::simd
