// GEMM of an M x K matrix `a` with a K x N matrix `b`, blocked for the caches and threaded.
#pragma once

#include "kernels/simd/routines.hpp"
#include "kernels/support/staging.hpp"

namespace depute {

// c = a * b, plus c if `accumulate`, plus whichever biases are not null.
template <class T>
struct GemmOperands {
  simd::Matrix<T> a, b;  // one of b's strides must be 1
  T* c;
  int64_t c_stride;
  bool accumulate = false;
  const T *row_bias = nullptr, *column_bias = nullptr;
};

// A range of rows, of columns, or along K.
struct Band {
  int64_t begin, size;
};

// GEMMs of one shape. The object holds the buffers for packing `b`, so a loop can reuse them.
template <class T>
class Gemm {
 public:
  Gemm(Staging<T>& io, int64_t rows, int64_t columns, int64_t k_size);

  // Computes `count` GEMMs on all threads. `operands(index)` returns the operands of each.
  template <class Operands>
  void run(int64_t count, const Operands& operands) const {
    each_block(count, [&](int64_t index, Band rows, Band columns, size_t thread) {
      block(operands(index), rows, columns, thread);
    });
  }

  // Calls body(index, rows, columns, thread) in parallel, for every block of c in `count` GEMMs.
  template <class Body>
  void each_block(int64_t count, const Body& body) const {
    if (count == 0 || rows_ == 0 || columns_ == 0) return;
    const auto block = block_size(count);
    const int64_t height = block.first, width = block.second;
    const int64_t down = ceil_div(rows_, height), across = ceil_div(columns_, width);
    // A block costs its multiply-adds plus the reading of b. With few rows, the reading dominates.
    const int64_t grain = grain_for((0.125 * height + 0.5) * width * k_size_);
    cancellable_for(
        ctx_, count * down * across, grain, [&](int64_t begin, int64_t end, size_t thread) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t column = task % across * width, row = task / across % down * height;
            body(task / across / down, Band{row, std::min(height, rows_ - row)},
                 Band{column, std::min(width, columns_ - column)}, thread);
          }
        });
  }

  // Computes one block of c, at most kBlockColumns wide, on the calling thread.
  void block(const GemmOperands<T>& operands, Band rows, Band columns, size_t thread) const;

  // Computes one block when `b` is not stored as a matrix. The callback pack(k_range, panels) must
  // write those rows of `b`, packed, to `panels`.
  template <class Pack>
  void block(const GemmOperands<T>& operands, Band rows, Band columns, size_t thread,
             const Pack& pack) const {
    T* panels = panels_ + thread * per_thread_;
    int64_t k = 0;
    do {
      const Band k_range{k, std::min(block_k_, k_size_ - k)};
      const int64_t panel_stride = k_range.size * routines.panel_width;
      pack(k_range, simd::Panels<T>{panels, routines.panel_width, panel_stride});
      multiply(operands, rows, columns, k_range, {panels, routines.panel_width, panel_stride});
    } while ((k += block_k_) < k_size_);
  }

  // With these sizes, a packed float block of `b` takes at most 192 KiB, and fits in the L2 cache.
  static constexpr int64_t kBlockColumns = 128, kBlockK = 384;
  const simd::GemmRoutines<T>& routines = simd::gemm_routines<T>();

 private:
  std::pair<int64_t, int64_t> block_size(int64_t count) const;
  void multiply(const GemmOperands<T>& operands, Band rows, Band columns, Band k_range,
                simd::Panels<const T> b) const;
  void by_dots(const GemmOperands<T>& operands, Band rows, Band columns) const;

  Context& ctx_;
  int64_t rows_, columns_, k_size_, block_k_, per_thread_;
  T* panels_;
};

extern template class Gemm<float>;
extern template class Gemm<double>;
extern template class Gemm<int64_t>;

}  // namespace depute
