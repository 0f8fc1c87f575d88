// Vectorized passes over one row: activations, the sums and scaling of a norm, and softmax.
#pragma once

#include "depute/simd/math.hpp"
#include "kernels/simd/routines.hpp"

namespace depute::simd {
namespace {

template <class T, Vector<T> (*Function)(Vector<T>)>
void map(const T* x, T* y, int64_t count) {
  each_vector<T>(count, DEPUTE_EACH(i, n) { store(y + i, Function(load(x + i, n)), n); });
}

// To limit rounding error, a sum is split into runs of this length, which are added in double.
constexpr int64_t kRun = 1024;

template <class T, bool Squares>
double sum(const T* x, int64_t count, T center) {
  double total = 0;
  for (; count > 0; count -= kRun, x += kRun) {
    Vector<T> sums[4] = {};
    const auto add = [&](Vector<T>& to, Vector<T> v) {
      v -= center;
      to += Squares ? v * v : v;
    };
    const int64_t length = min(count, kRun);
    int64_t i = 0;
    for (; i + 4 * kLanes<T> <= length; i += 4 * kLanes<T>) {
      DEPUTE_UNROLL
      for (int j = 0; j < 4; ++j) add(sums[j], load(x + i + j * kLanes<T>));
    }
    for (; i < length; i += kLanes<T>) add(sums[0], load(x + i, length - i, center));
    total += reduce<T>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

template <class T>
void affine(const T* x, T* y, int64_t count, const Affine<T>& by) {
  const Affine<T> a = by;
  each_vector<T>(
      count, DEPUTE_EACH(i, n) {
        Vector<T> v = (load(x + i, n) - a.mean) * a.scale + a.shift;
        if (a.weight) v *= load(a.weight + i, n);
        if (a.bias) v += load(a.bias + i, n);
        store(y + i, v, n);
      });
}

// Returns the maximum, ignoring NaNs. Softmax still propagates them when it subtracts the maximum.
template <class T>
T largest(const T* x, int64_t count) {
  Vector<T> most = splat(-kInfinity<T>);
  each_vector<T>(count, DEPUTE_EACH(i, n) { most = max(load(x + i, n, -kInfinity<T>), most); });
  return reduce<T, true>(most);
}

// Returns the sum of exp(x[i] - most), and stores each term in `y` if that is not null.
template <class T>
T sum_of_exps(const T* x, T* y, int64_t count, T most) {
  double total = 0;
  for (int64_t start = 0; start < count; start += kRun) {
    Vector<T> sums = {};
    each_vector<T>(
        min(count - start, kRun), DEPUTE_EACH(i, n) {
          const Vector<T> e = exp_below_one(load(x + start + i, n, -kInfinity<T>) - most);
          if (y) store(y + start + i, e, n);
          sums += e;
        });
    total += reduce<T>(sums);
  }
  return static_cast<T>(total);
}

template <class T>
void softmax_row(const T* x, T* y, int64_t count, bool logarithm) {
  const T most = largest(x, count), total = sum_of_exps(x, logarithm ? nullptr : y, count, most);
  if (logarithm) return affine<T>(x, y, count, {most, 1, T(-__builtin_log(total)), {}, {}});
  affine<T>(y, y, count, {0, 1 / total, 0, {}, {}});
}

template <class T>
void softmax_columns(const T* x, T* y, int64_t rows, int64_t stride, int64_t columns,
                     bool logarithm) {
  const int64_t end = rows * stride;
  for (int64_t n = columns; n > 0; n -= kLanes<T>, x += kLanes<T>, y += kLanes<T>) {
    Vector<T> most = splat(-kInfinity<T>), total = {};
    for (int64_t i = 0; i < end; i += stride) most = max(load(x + i, n), most);
    for (int64_t i = 0; i < end; i += stride) {
      const Vector<T> shifted = load(x + i, n) - most, e = exp_below_one(shifted);
      store(y + i, logarithm ? shifted : e, n);
      total += e;
    }
    const Vector<T> scale = logarithm ? splat(T{1}) : 1 / total;
    const Vector<T> shift = logarithm ? log(total) : Vector<T>{};
    for (int64_t i = 0; i < end; i += stride) store(y + i, load(y + i, n) * scale - shift, n);
  }
}

}  // namespace
}  // namespace depute::simd
