// The means and variances that norms need. Each variance takes a second pass over data that is in
// cache, which avoids cancellation.
#pragma once

#include "packing.hpp"

namespace depute::xnnpack {
namespace {

// The mean of x - center, or of its square. To limit rounding error, each run of 1024 elements is
// summed in float, and those sums are added in double.
template <bool Squares>
DEPUTE_INLINE double mean_about(const float* x, int64_t count, float center) {
  constexpr int64_t kRun = 1024;
  double total = 0;
  for (int64_t start = 0; start < count; start += kRun) {
    Floats sum = {}, other = {};
    each_vector<float>(
        min(count - start, kRun), DEPUTE_EACH(i, n) {
          const Floats v = load(x + start + i, n, center) - center;
          // Alternating between two accumulators hides the latency of the addition.
          const Floats updated = sum + (Squares ? v * v : v);
          sum = other, other = updated;
        });
    total += reduce<float>(sum + other);
  }
  return total / count;
}

// Gives each row a mean of 0 and a variance of 1.
void standardize_rows(const RowwiseOp& w) {
  for (int64_t row = 0; row < w.rows; ++row) {
    const float* x = w.a.data + row * w.a.stride;
    float* out = w.out + row * w.out_stride;
    const float mean = x[0] + mean_about<false>(x, w.width, x[0]);
    const float scale = 1 / __builtin_sqrtf(mean_about<true>(x, w.width, mean) + w.scalar);
    each_vector<float>(
        w.width, DEPUTE_EACH(i, n) { store(out + i, (load(x + i, n) - mean) * scale, n); });
  }
}

void column_moments(const float* in, int64_t rows, int64_t width, float* means, float* squares) {
  each_vector<float>(
      width, DEPUTE_EACH(column, n) {
        const float* x = in + column;
        const Floats first = load(x, n);
        Floats sum = {}, sum_of_squares = {};
        for (int64_t i = 1; i < rows; ++i) sum += load(x + i * width, n) - first;
        const Floats mean = first + sum / float(rows);
        for (int64_t i = 0; i < rows; ++i) {
          const Floats difference = load(x + i * width, n) - mean;
          sum_of_squares += difference * difference;
        }
        store(means + column, mean, n), store(squares + column, sum_of_squares, n);
      });
}

}  // namespace
}  // namespace depute::xnnpack
