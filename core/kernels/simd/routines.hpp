// The vectorized inner loops, as tables of functions. They run on one thread and check nothing.
//
// Each instruction set's build includes this file, so it must define no function: the linker keeps
// one copy of an inline function, and might keep the one that needs AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>

namespace depute::simd {

// Element (i, j) is at data[i * row_step + j * column_step].
template <class T>
struct Matrix {
  const T* data;
  int64_t row_step, column_step;
};

// Element (k, j) is at data[j / panel_width * panel_step + k * row_step + j % panel_width]. Each
// row is a whole number of vectors long.
template <class T>
struct Panels {
  T* data;
  int64_t row_step, panel_step;
};

// c = a * b, plus c if `accumulate`, plus whichever biases are not null.
template <class T>
struct Product {
  int64_t rows, columns, depth;
  Matrix<T> a;
  Panels<const T> b;
  T* c;
  int64_t c_step;
  bool accumulate;
  const T *row_bias, *column_bias;
};

// out[y][x] = bias + the sum over taps of weights[t] * in[offsets[t] + y * in_step + x].
// `in` must be readable for a vector beyond that.
template <class T>
struct Stencil {
  int64_t rows, columns, taps, in_step;
  const int64_t* offsets;
  const T *in, *weights;
  T bias;
  T* out;
};

// For float, double and int64_t.
template <class T>
struct Products {
  int64_t lanes, panel_width;
  // Copies `depth` rows of `b`, one of whose steps must be 1.
  void (*pack)(Matrix<T> b, int64_t depth, int64_t columns, Panels<T> to);
  void (*multiply)(const Product<T>&);
  // out[j] = the dot product of `x` with the row at `rows + j * row_step`, for j below `count`.
  void (*dots)(const T* x, const T* rows, int64_t row_step, int64_t depth, int64_t count, T* out);
  void (*stencil)(const Stencil<T>&);
};

enum Activation { kExp, kSigmoid, kTanh, kErf, kSilu, kGelu, kGeluTanh, kActivations };

// y[i] = ((x[i] - mean) * scale + shift) * weight[i] + bias[i]; the last two may be null.
template <class T>
struct Affine {
  T mean, scale, shift;
  const T *weight, *bias;
};

// Some consecutive queries of one head, with all of its keys.
template <class T>
struct Attention {
  int64_t queries, keys, depth, value_depth;
  const T *query, *key, *value;
  T* out;
  T scale;
  // Query i sees the keys below `visible + i`.
  int64_t visible;
  // At most one mask is not null. Its rows are dense and `mask_step` apart, which may be 0.
  const uint8_t* keep;
  const T* add;
  int64_t mask_step;
};
constexpr int64_t kAttentionQueries = 64, kAttentionKeys = 96;
// The workspace has kAttentionQueries * (depth + value_depth + kAttentionSpare) elements.
constexpr int64_t kAttentionSpare = 2 * kAttentionKeys + 2;

// For float and double. An output may be the very memory of the input.
template <class T>
struct Layers {
  void (*activate[kActivations])(const T* x, T* y, int64_t count);
  // The sum of x[i] - center, and that of its square.
  double (*sum)(const T* x, int64_t count, T center);
  double (*sum_of_squares)(const T* x, int64_t count, T center);
  void (*affine)(const T* x, T* y, int64_t count, const Affine<T>&);
  void (*softmax_row)(const T* x, T* y, int64_t count, bool log);
  // Down each of `columns` adjacent columns.
  void (*softmax_columns)(const T* x, T* y, int64_t rows, int64_t step, int64_t columns, bool log);
  void (*attend)(const Attention<T>&, T* workspace);
};

// Those for float are of the best instruction set that this processor has.
template <class T>
const Products<T>& products();
template <class T>
const Layers<T>& layers();
template <>
const Products<float>& products();
template <>
const Products<double>& products();
template <>
const Products<int64_t>& products();
template <>
const Layers<float>& layers();
template <>
const Layers<double>& layers();

struct Level {
  Products<float> products;
  Layers<float> layers;
};
extern const Level baseline, avx2, avx512;

}  // namespace depute::simd
