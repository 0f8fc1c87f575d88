#include "kernels/support/gemm.hpp"

namespace depute {
namespace {

// With no more rows than this, packing `b` would cost more than it saves.
constexpr int64_t kFewRows = 4;
// An unpacked `b` is read this many rows or columns at a time, so that they stay in the L1 cache.
constexpr int64_t kRun = 16;
// The height of a block of the output is rounded up to a multiple of this, which is a multiple of
// the microkernel's rows. Every block packs `b` again, so shorter blocks would cost too much.
constexpr int64_t kLeastHeight = 48;

}  // namespace

template <class T>
Gemm<T>::Gemm(Staging<T>& io, int64_t rows, int64_t columns, int64_t k_size)
    : ctx_(io.ctx), rows_(rows), columns_(columns), k_size_(k_size) {
  block_k_ = k_size ? round_up(ceil_div(k_size, ceil_div(k_size, kBlockK)), kRun) : 1;
  per_thread_ = block_k_ * round_up(std::min(columns, kBlockColumns), routines.panel_width);
  panels_ = io.scratch({io.threads(), per_thread_});
}

template <class T>
std::pair<int64_t, int64_t> Gemm<T>::block_size(int64_t count) const {
  // Several blocks per thread balance the load. Splitting columns is cheaper than splitting rows.
  const int64_t threads = ctx_.threads(), wanted = threads == 1 ? 1 : ceil_div(4 * threads, count);
  const int64_t across = round_up(ceil_div(columns_, kBlockColumns), count < threads ? threads : 1);
  const int64_t even = round_up(ceil_div(columns_, std::max(across, wanted)), routines.panel_width);
  const int64_t width = std::max(even, kBlockColumns / 2);
  const int64_t down = ceil_div(wanted, ceil_div(columns_, width));
  return {std::min(rows_, round_up(ceil_div(rows_, down), kLeastHeight)), width};
}

template <class T>
void Gemm<T>::multiply(const GemmOperands<T>& o, Band rows, Band columns, Band k_range,
                       simd::Panels<const T> b) const {
  const bool first = k_range.begin == 0;
  simd::Matrix<T> a = o.a;
  a.data += rows.begin * a.row_stride + k_range.begin * a.column_stride;
  routines.multiply(
      {rows.size, columns.size, k_range.size, a, b, o.c + rows.begin * o.c_stride + columns.begin,
       o.c_stride, o.accumulate || !first, first && o.row_bias ? o.row_bias + rows.begin : nullptr,
       first && o.column_bias ? o.column_bias + columns.begin : nullptr});
}

template <class T>
void Gemm<T>::by_dots(const GemmOperands<T>& o, Band rows, Band columns) const {
  T sums[kRun];
  const auto put = [&](int64_t i, int64_t j, T sum) {
    T& c = o.c[i * o.c_stride + j];
    c = sum + (o.accumulate ? c : 0) + (o.row_bias ? o.row_bias[i] : 0) +
        (o.column_bias ? o.column_bias[j] : 0);
  };
  const int64_t row_end = rows.begin + rows.size, column_end = columns.begin + columns.size;
  if (columns_ == 1) {
    for (int64_t i = rows.begin; i < row_end; i += kRun) {
      const int64_t count = std::min(kRun, row_end - i);
      routines.dots(o.b.data, o.a.data + i * o.a.row_stride, o.a.row_stride, k_size_, count, sums);
      for (int64_t n = 0; n < count; ++n) put(i + n, 0, sums[n]);
    }
    return;
  }
  for (int64_t j = columns.begin; j < column_end; j += kRun) {
    const int64_t count = std::min(kRun, column_end - j);
    for (int64_t i = rows.begin; i < row_end; ++i) {
      routines.dots(o.a.data + i * o.a.row_stride, o.b.data + j * o.b.column_stride,
                    o.b.column_stride, k_size_, count, sums);
      for (int64_t n = 0; n < count; ++n) put(i, j + n, sums[n]);
    }
  }
}

template <class T>
void Gemm<T>::block(const GemmOperands<T>& o, Band rows, Band columns, size_t thread) const {
  const simd::Matrix<T> b = o.b;
  if (o.a.column_stride == 1 && b.row_stride == 1 && (rows_ <= kFewRows || columns_ == 1)) {
    return by_dots(o, rows, columns);
  }
  if (rows_ <= kFewRows && b.column_stride == 1 && k_size_ > 0) {
    const Band whole{columns.begin, columns.size / routines.lanes * routines.lanes};
    for (int64_t k = 0; k < k_size_; k += kRun) {
      multiply(o, rows, whole, {k, std::min(kRun, k_size_ - k)},
               {b.data + k * b.row_stride + whole.begin, b.row_stride, routines.panel_width});
    }
    columns = {whole.begin + whole.size, columns.size - whole.size};
    if (columns.size == 0) return;
  }
  block(o, rows, columns, thread, [&](Band k_range, simd::Panels<T> panels) {
    const T* corner = b.data + k_range.begin * b.row_stride + columns.begin * b.column_stride;
    routines.pack({corner, b.row_stride, b.column_stride}, k_range.size, columns.size, panels);
  });
}

template class Gemm<float>;
template class Gemm<double>;
template class Gemm<int64_t>;

}  // namespace depute
