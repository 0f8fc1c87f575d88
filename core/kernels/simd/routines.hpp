// The vectorized inner loops, as tables of functions. Each runs on one thread and checks nothing.
//
// Each instruction set's build includes this file, so it must define no function: the linker keeps
// one copy of an inline function, and might keep the one that needs AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>

namespace depute::simd {

// Element (i, j) is at data[i * row_stride + j * column_stride].
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride;
};

// A GEMM's packed `b`: panels of `panel_width` columns, each row a whole number of vectors long.
// Element (k, j) is at data[j / panel_width * panel_stride + k * row_stride + j % panel_width].
template <class T>
struct Panels {
  T* data;
  int64_t row_stride, panel_stride;
};

// c = a * b, plus c if `accumulate`, plus whichever biases are not null.
template <class T>
struct GemmCall {
  int64_t rows, columns, k_size;
  Matrix<T> a;
  Panels<const T> b;
  T* c;
  int64_t c_stride;
  bool accumulate;
  const T *row_bias, *column_bias;
};

// One channel of a depthwise convolution, which may read up to a vector past the end of `in`:
// out[y][x] = bias + the sum over taps t of weights[t] * in[offsets[t] + y * in_stride + x].
template <class T>
struct Stencil {
  int64_t rows, columns, taps, in_stride;
  const int64_t* offsets;
  const T *in, *weights;
  T bias;
  T* out;
};

// The routines behind GEMMs and convolutions, for float, double and int64_t.
template <class T>
struct GemmRoutines {
  int64_t lanes, panel_width;
  // Packs `k_size` rows of `b` into panels. One of b's strides must be 1.
  void (*pack)(Matrix<T> b, int64_t k_size, int64_t columns, Panels<T> to);
  void (*multiply)(const GemmCall<T>&);
  // out[j] = the dot product of `x` with the row at `rows + j * row_stride`, for j below `count`.
  void (*dots)(const T* x, const T* rows, int64_t row_stride, int64_t k_size, int64_t count,
               T* out);
  void (*stencil)(const Stencil<T>&);
};

enum Activation {
  kExp,
  kSigmoid,
  kTanh,
  kErf,
  kSilu,
  kGelu,
  kGeluTanh,
  kLog1p,
  kExpm1,
  kSoftplus,
  kActivations
};

// y[i] = ((x[i] - mean) * scale + shift) * weight[i] + bias[i]; the last two may be null.
template <class T>
struct Affine {
  T mean, scale, shift;
  const T *weight, *bias;
};

// Attention for some consecutive queries of one head, against all of that head's keys.
template <class T>
struct Attention {
  int64_t queries, keys, head_dim, value_dim;
  const T *query, *key, *value;
  T* out;
  // The row strides of the four arrays, in elements.
  int64_t query_stride, key_stride, value_stride, out_stride;
  T scale;
  // For causal attention: query i sees the keys below `visible + i`.
  int64_t visible;
  // An optional boolean or additive mask. Its rows are `mask_stride` apart, which may be 0.
  const uint8_t* keep;
  const T* add;
  int64_t mask_stride;
  // How many heads, up to kAttentionQueries, share the keys, values and mask. It must be 1 unless
  // `queries` <= kFewQueries. Each head's queries and results follow those of the head before.
  int64_t heads = 1;
  // Whether a query that sees no key gives NaN. Otherwise it gives zeros.
  bool nan_if_unseen = false;
};
// With up to this many queries, the results are bit-identical to running each query alone.
// Speculative decoding relies on that.
constexpr int64_t kFewQueries = 4;
constexpr int64_t kAttentionQueries = 64, kAttentionKeys = 96;
// The workspace has kAttentionQueries * (head_dim + value_dim + kAttentionSpare) elements.
constexpr int64_t kAttentionSpare = 2 * kAttentionKeys + 2;

// The routines behind activations, norms, softmax and attention, for float and double. An output
// may share its input's memory.
template <class T>
struct LayerRoutines {
  void (*activate[kActivations])(const T* x, T* y, int64_t count);
  // The sum of x[i] - center, and the sum of its squares.
  double (*sum)(const T* x, int64_t count, T center);
  double (*sum_of_squares)(const T* x, int64_t count, T center);
  void (*affine)(const T* x, T* y, int64_t count, const Affine<T>&);
  void (*softmax_row)(const T* x, T* y, int64_t count, bool log);
  // Takes the softmax down each of `columns` adjacent columns. The rows are `stride` apart.
  void (*softmax_columns)(const T* x, T* y, int64_t rows, int64_t stride, int64_t columns,
                          bool log);
  void (*attend)(const Attention<T>&, T* workspace);
};

// A matmul with one expert's weights, in a mixture-of-experts layer. For each column j in
// [first_column, end_column), out[i][j] is the dot product of in[i] with that column's weights.
struct ExpertBlock {
  int bits;  // 4, 8, or 32 for floats
  int64_t rows, k_size, first_column, end_column;
  const float* const* in;
  float* const* out;
  const int8_t* weights;
  const void* scales;
};
// The number of 4-bit weights that share a scale.
constexpr int64_t kExpertGroup = 32;
using ExpertRoutine = void (*)(const ExpertBlock&);
ExpertRoutine expert_routine();

// The tables for float use the best instruction set of this processor; the others use the baseline.
template <class T>
const GemmRoutines<T>& gemm_routines();
template <class T>
const LayerRoutines<T>& layers();
template <>
const GemmRoutines<float>& gemm_routines();
template <>
const GemmRoutines<double>& gemm_routines();
template <>
const GemmRoutines<int64_t>& gemm_routines();
template <>
const LayerRoutines<float>& layers();
template <>
const LayerRoutines<double>& layers();

struct Level {
  GemmRoutines<float> gemm_routines;
  LayerRoutines<float> layers;
  ExpertRoutine multiply_expert;
};
extern const Level baseline, avx2, avx512;

}  // namespace depute::simd
