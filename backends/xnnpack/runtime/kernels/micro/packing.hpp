// Packs weights for the GEMM microkernels, and defines the traits of the fp32 GEMM.
//
// A packed block of B is a sequence of panels of NR columns. A panel has one row for each 32-bit
// packed group along K (one float, or four int8), so the microkernel reads it sequentially. The
// last panel is only as many vectors wide as it needs to be.
#pragma once

#include "depute/simd/gemm.hpp"
#include "microkernels.hpp"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace depute::xnnpack {
namespace {

using namespace simd;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Groups = Vector<Group32>;

static_assert(kMR == simd::kMR);
constexpr int64_t kWidth = kLanes<Group32>, kPanelWidth = kNR<Group32>;
// The prefetch distance for weights that are read sequentially from memory.
constexpr int64_t kPrefetchBytes = 4096;

DEPUTE_INLINE int64_t round_up(int64_t x, int64_t unit) { return (x + unit - 1) / unit * unit; }

// NaN passes through.
DEPUTE_INLINE Floats clamp(Floats x, Floats low, Floats high) {
#if defined(__aarch64__)
  return vminq_f32(high, vmaxq_f32(low, x));
#else
  return min(high, max(low, x));
#endif
}

// Starts the lambda for `each_in_tile`, in which `v` is the vector at row `i` and column `j`.
#define DEPUTE_ON(v)                                                   \
  [&](auto& v, [[maybe_unused]] int64_t i, [[maybe_unused]] int64_t j) \
      __attribute__((always_inline))

// A traits class adapts the generic loops to a data type. Tensors hold `Element`s, im2col writes
// them as `Stored`, and kKR of them make one packed group.
struct F32Traits {
  using Element = float;
  using Stored = float;
  using Sum = Floats;
  static constexpr int64_t kKR = 1;
  // Whether each panel ends with a row that holds the sum of each column's weights.
  static constexpr bool kColumnSums = false;

  static DEPUTE_INLINE Groups load_weights(const float* from, int64_t count) {
    return Groups(load(from, count));
  }
  // Copies one vector of an image to a row of A.
  static DEPUTE_INLINE void copy(const float* from, Stored* to) { store(to, load(from)); }
  static DEPUTE_INLINE Floats accumulate(Floats sum, Groups x, Groups weights) {
    return sum + Floats(x) * Floats(weights);
  }
  template <int Rows, int Vectors>
  static DEPUTE_INLINE void apply_epilogue(const Gemm& p, Floats (&sums)[Rows][Vectors],
                                           const Group32*, int64_t row, int64_t column) {
    const Epilogue& e = p.epilogue;
    const int64_t columns = p.columns - column, stride = p.out_stride;
    const auto lanes = [&](int64_t j) { return j < (Vectors - 1) * kWidth ? kWidth : columns - j; };
    if (const float* bias = e.bias) {
      each_in_tile(sums, DEPUTE_ON(sum) { sum += load(bias + column + j); });
    }
    if (e.residual) {
      const float* residual = e.residual + row * stride + column;
      each_in_tile(sums, DEPUTE_ON(sum) { sum += load(residual + i * stride + j, lanes(j)); });
    }
    const Floats low = splat(e.low), high = splat(e.high);
    if (e.low != -kInfinity<float> || e.high != kInfinity<float>) {
      each_in_tile(sums, [&](Floats& sum, auto...) { sum = clamp(sum, low, high); });
    }
    float* out = static_cast<float*>(p.out) + row * stride + column;
    each_in_tile(sums, DEPUTE_ON(sum) { store(out + i * stride + j, sum, lanes(j)); });
    if (const Activation& a = e.activation; a.apply) {
      a.apply(out, Rows, min(columns, Vectors * kWidth), stride, a.slope);
    }
  }
};

// Where a vector of columns starts in a packed block of B, and the row stride of its panel.
struct PanelPosition {
  int64_t offset, stride;

  DEPUTE_INLINE PanelPosition(int64_t column, int64_t columns, int64_t panel_rows)
      : offset(column / kPanelWidth * kPanelWidth * panel_rows + column % kPanelWidth),
        stride(min(kPanelWidth, round_up(columns, kWidth) - column / kPanelWidth * kPanelWidth)) {}
};

// Loads kWidth packed groups from each of kWidth columns and transposes them, so that each vector
// holds one group of every column. If there are fewer `columns`, the last column is repeated.
template <class Traits>
DEPUTE_INLINE void load_transposed(const typename Traits::Element* from, int64_t stride,
                                   int64_t columns, int64_t elements, Groups (&square)[kWidth]) {
  if (columns >= kWidth && elements >= kWidth * Traits::kKR) {
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j, from += stride) {
      square[j] = Traits::load_weights(from, kWidth * Traits::kKR);
    }
  } else {
    Groups ragged[kWidth];
    for (int64_t j = 0; j < kWidth; ++j) {
      ragged[j] = Traits::load_weights(from + min(j, columns - 1) * stride, elements);
    }
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j) square[j] = ragged[j];
  }
  transpose<Group32>(square);
}

template <class Traits>
void pack(const Weights& weights, Group32* packed) {
  const Weights w = weights;
  const int64_t k_size = (w.length + Traits::kKR - 1) / Traits::kKR;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const PanelPosition position(column, w.columns, k_size + Traits::kColumnSums);
    const auto* from = static_cast<const typename Traits::Element*>(w.data) + column * w.stride;
    Group32* to = packed + position.offset;
    [[maybe_unused]] typename Traits::Sum sums[4] = {};
    for (int64_t k = 0; k < k_size; k += kWidth) {
      Groups square[kWidth];
      const int64_t at = k * Traits::kKR;
      load_transposed<Traits>(from + at, w.stride, w.columns - column, w.length - at, square);
      DEPUTE_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        if (k + j >= k_size) break;
        store(to, square[j]);
        to += position.stride;
        if constexpr (Traits::kColumnSums)
          sums[j % 4] = Traits::add_column_sum(sums[j % 4], square[j]);
      }
    }
    if constexpr (Traits::kColumnSums) store(to, Groups(sums[0] + sums[1] + sums[2] + sums[3]));
  }
}

}  // namespace
}  // namespace depute::xnnpack
