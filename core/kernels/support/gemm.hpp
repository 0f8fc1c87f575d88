// Matrix products, cut into blocks that fit the caches and shared among threads.
#pragma once

#include "kernels/simd/routines.hpp"
#include "kernels/support/cancellable.hpp"
#include "kernels/support/staging.hpp"

namespace depute {

// c = a * b, plus c if `accumulate`, plus whichever biases are not null.
template <class T>
struct GemmOperands {
  simd::Matrix<T> a, b;  // one of b's steps must be 1
  T* c;
  int64_t c_step;
  bool accumulate = false;
  const T *row_bias = nullptr, *column_bias = nullptr;
};

// A range of the rows, or of the columns, of a matrix.
struct Band {
  int64_t begin, size;
};

// Products of one size. It holds their workspace, so that a loop may use it many times.
template <class T>
class Gemm {
 public:
  Gemm(Staging<T>& io, int64_t rows, int64_t columns, int64_t depth);

  // Computes `count` products on all threads. `operands(index)` describes each.
  template <class Operands>
  void run(int64_t count, const Operands& operands) const {
    each_block(count, [&](int64_t index, Band rows, Band columns, size_t thread) {
      block(operands(index), rows, columns, thread);
    });
  }

  // Calls body(index, rows, columns, thread) in parallel, for blocks of c that cover all products.
  template <class Body>
  void each_block(int64_t count, const Body& body) const {
    if (count == 0 || rows_ == 0 || columns_ == 0) return;
    const auto block = block_size(count);
    const int64_t height = block.first, width = block.second;
    const int64_t down = ceil_div(rows_, height), across = ceil_div(columns_, width);
    // A multiply-add here is cheap, unless few rows share each element of b.
    const int64_t grain = grain_for((0.125 * height + 0.5) * width * depth_);
    cancellable_for(
        ctx_, count * down * across, grain, [&](int64_t begin, int64_t end, size_t thread) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t column = task % across * width, row = task / across % down * height;
            body(task / across / down, Band{row, std::min(height, rows_ - row)},
                 Band{column, std::min(width, columns_ - column)}, thread);
          }
        });
  }

  // Computes one block, of at most kBlockColumns, on the calling thread.
  void block(const GemmOperands<T>& operands, Band rows, Band columns, size_t thread) const;

  // The same for a `b` that is not in memory: pack(depths, panels) packs its rows.
  template <class Pack>
  void block(const GemmOperands<T>& operands, Band rows, Band columns, size_t thread,
             const Pack& pack) const {
    T* panels = panels_ + thread * share_;
    int64_t k = 0;
    do {
      const Band depths{k, std::min(block_depth_, depth_ - k)};
      const int64_t panel_step = depths.size * routines.panel_width;
      pack(depths, simd::Panels<T>{panels, routines.panel_width, panel_step});
      multiply(operands, rows, columns, depths, {panels, routines.panel_width, panel_step});
    } while ((k += block_depth_) < depth_);
  }

  // A packed block of floats takes at most 192 KiB, which the second cache holds with room to
  // spare.
  static constexpr int64_t kBlockColumns = 128, kBlockDepth = 384;
  const simd::Products<T>& routines = simd::products<T>();

 private:
  std::pair<int64_t, int64_t> block_size(int64_t count) const;
  void multiply(const GemmOperands<T>& operands, Band rows, Band columns, Band depths,
                simd::Panels<const T> b) const;
  void by_dots(const GemmOperands<T>& operands, Band rows, Band columns) const;

  Context& ctx_;
  int64_t rows_, columns_, depth_, block_depth_, share_;
  T* panels_;
};

extern template class Gemm<float>;
extern template class Gemm<double>;
extern template class Gemm<int64_t>;

}  // namespace depute
