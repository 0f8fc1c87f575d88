// The register-tiled GEMM microkernel that the runtime's own kernels and the XNNPACK backend share.
//
// For C = A * B, a tile of up to MR rows and NR columns of C stays in vector registers while the
// caller loops over K. A is read in place, one element at a time. B is usually packed into panels
// of NR columns. Callers differ only in their strides, prefetching and epilogue:
//
//   Vector<float> acc[kMR][kNRVectors] = {};
//   for (int64_t k = 0; k < depth; ++k) {
//     gemm_update(acc, [&](int row) { return a[row * a_stride + k]; }, panel + k * kNR<float>);
//   }
//   each_in_tile(acc, [&](auto& sum, int row, int column) {
//     store(c + row * c_stride + column, sum);
//   });
#pragma once

#include "depute/simd/vector.hpp"

namespace depute::simd {
namespace {

// The accumulators of a full tile fill three quarters of the vector registers.
constexpr int kMR = 6, kNRVectors = kRegisters / 8;
template <class T>
constexpr int64_t kNR = kNRVectors * kLanes<T>;

struct MultiplyAdd {
  template <class V>
  DEPUTE_INLINE V operator()(V acc, V a, V b) const {
    return acc + a * b;
  }
};

// The rank-1 update for one value of K: acc[i][j] += a(i) * b[j], for each row i and column j.
// Integer GEMMs pass their dot-product instruction as `multiply_add`.
template <class Acc, int Rows, int Vectors, class ReadA, class T, class Operation = MultiplyAdd>
DEPUTE_INLINE void gemm_update(Acc (&acc)[Rows][Vectors], const ReadA& a, const T* b,
                               const Operation& multiply_add = {}) {
  Vector<T> b_row[Vectors];
  DEPUTE_UNROLL
  for (int j = 0; j < Vectors; ++j) b_row[j] = load(b + j * kLanes<T>);
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) {
    const Vector<T> x = Vector<T>(splat(a(i)));
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) acc[i][j] = multiply_add(acc[i][j], x, b_row[j]);
  }
}

#if defined(__aarch64__) && DEPUTE_VECTOR_BYTES == 16
constexpr bool kMultipliesByLane = true;

// Applies the updates for four values of K. NEON can multiply by one lane of a register, so four
// elements of a row of A take one load instead of four. A full tile then fills all 32 registers. It
// avoids spills only if the instructions run in exactly this order, so they are volatile.
template <int Lane = 0, int Rows, int Vectors>
DEPUTE_INLINE void gemm_update_by_lanes(Vector<float> (&acc)[Rows][Vectors],
                                        const Vector<float> (&a)[Rows], const float*& b,
                                        int64_t b_stride) {
  DEPUTE_UNROLL
  for (int first = 0; first < Vectors; first += 2) {
    asm volatile("" ::: "memory");
    const int last = min(first + 1, Vectors - 1);
    const Vector<float> pair[2] = {load(b + 4 * first), load(b + 4 * last)};
    DEPUTE_UNROLL
    for (int j = first; j <= last; ++j) {
      DEPUTE_UNROLL
      for (int i = 0; i < Rows; ++i) {
        asm volatile("fmla %0.4s, %1.4s, %2.s[%3]"
                     : "+w"(acc[i][j])
                     : "w"(pair[j - first]), "w"(a[i]), "i"(Lane));
      }
    }
  }
  b += b_stride;
  if constexpr (Lane < 3) gemm_update_by_lanes<Lane + 1>(acc, a, b, b_stride);
}
#else
constexpr bool kMultipliesByLane = false;
template <class Acc, class A>
void gemm_update_by_lanes(Acc& acc, const A& a, const float*& b, int64_t b_stride);
#endif

// Applies the updates for four values of K, and advances `b` past them. It needs
// `kMultipliesByLane`, and A must be contiguous along K.
template <int Rows, int Vectors>
DEPUTE_INLINE void gemm_update_four(Vector<float> (&acc)[Rows][Vectors], const float* a,
                                    int64_t a_stride, const float*& b, int64_t b_stride) {
  Vector<float> rows[Rows];
  asm volatile("" ::: "memory");
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) rows[i] = load(a + i * a_stride);
  gemm_update_by_lanes(acc, rows, b, b_stride);
}

// Calls body(vector, row, first_column) for each vector of a tile.
template <class V, int Rows, int Vectors, class Body>
DEPUTE_INLINE void each_in_tile(V (&tile)[Rows][Vectors], const Body& body) {
  DEPUTE_UNROLL
  for (int i = 0; i < Rows; ++i) {
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) body(tile[i][j], i, j * int(sizeof(V) / sizeof(V{}[0])));
  }
}

}  // namespace
}  // namespace depute::simd
