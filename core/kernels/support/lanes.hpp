// A tensor seen as lanes. A lane is the elements along the dim that a reduction, scan or sort works
// on, at one position of the other dims. (It is unrelated to a SIMD lane.)
#pragma once

#include "kernels/support/view.hpp"

namespace depute {

// The sizes [outer, length, inner]. Lanes are numbered in row-major order of [outer, inner].
struct Lanes {
  int64_t outer = 1, length = 1, inner = 1;

  int64_t count() const { return outer * inner; }
  // The offset of a lane's first element. The lane's elements are `inner` apart.
  int64_t start(int64_t lane) const { return lane / inner * length * inner + lane % inner; }
  Lanes with_length(int64_t other) const { return {outer, other, inner}; }
};

// Finds the lanes along `dim`. A negative `dim` is replaced by its positive equivalent.
inline Status lanes_along(Context& ctx, Sizes shape, int64_t& dim, Lanes& lanes) {
  DEPUTE_TRY(wrap_dim(ctx, dim, shape.size()));
  lanes = {};
  if (!shape.empty()) lanes = {product(shape.first(dim)), shape[dim], product(shape.from(dim + 1))};
  return {};
}

struct Reduction {
  Tensor values;
  Lanes lanes;
  Ints result_shape;

  // Converts `in` to `dtype` and then `loop_type`, and makes the reduced dims adjacent.
  Status prepare(Context& ctx, const Tensor& in, DimSet dims, bool keepdim, DType dtype,
                 DType loop_type);
};

constexpr int64_t kFoldChunk = 16384, kFoldWays = 8, kFoldColumns = 256;

// Folds part of one lane. Several accumulators let the loop vectorize, and hide its latency.
template <class A, class T, class Accumulate, class Merge>
A fold_run(const T* x, int64_t begin, int64_t end, int64_t lane, A start, Accumulate accumulate,
           Merge merge) {
  A total = start;
  if (end - begin >= 2 * kFoldWays) {
    A ways[kFoldWays];
    std::fill_n(ways, kFoldWays, start);
    for (; begin + kFoldWays <= end; begin += kFoldWays) {
#pragma GCC unroll 1
      for (int64_t w = 0; w < kFoldWays; ++w)
        ways[w] = accumulate(ways[w], x[begin + w], lane, begin + w);
    }
    for (const A& way : ways) total = merge(total, way);
  }
  for (; begin < end; ++begin) total = accumulate(total, x[begin], lane, begin);
  return total;
}

// Reduces each lane to one result, in scratch memory. accumulate(total, x, lane, position) adds an
// element, and merge(a, b) joins two totals. The results do not depend on the thread count.
template <class T, class A, class Accumulate, class Merge>
Status fold(Context& ctx, const Reduction& reduction, A start, Accumulate accumulate, Merge merge,
            A*& results) {
  const Lanes lanes = reduction.lanes;
  const int64_t length = lanes.length, inner = lanes.inner;
  const T* data = reduction.values.as<T>();
  if (inner == 1) {
    const int64_t chunks = std::max<int64_t>((length + kFoldChunk - 1) / kFoldChunk, 1);
    DEPUTE_TRY(ctx.scratch(lanes.outer * chunks, results));
    A* totals = results;
    const auto body = [=](int64_t begin, int64_t end, size_t) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t lane = chunks == 1 ? i : i / chunks, from = (i - lane * chunks) * kFoldChunk;
        totals[i] = fold_run(data + lane * length, from, std::min(from + kFoldChunk, length), lane,
                             start, accumulate, merge);
      }
    };
    ctx.parallel_for(lanes.outer * chunks, grain_for(length / chunks), body);
    for (int64_t lane = 0; chunks > 1 && lane < lanes.outer; ++lane) {
      A total = start;
      for (int64_t i = 0; i < chunks; ++i) total = merge(total, totals[lane * chunks + i]);
      totals[lane] = total;
    }
    return {};
  }
  DEPUTE_TRY(ctx.scratch(lanes.count(), results));
  A* totals = results;
  const auto body = [=](int64_t begin, int64_t end, size_t) {
    while (begin < end) {
      const int64_t width = std::min({kFoldColumns, end - begin, inner - begin % inner});
      A* __restrict columns = totals + begin;
      std::fill_n(columns, width, start);
      const T* row = data + lanes.start(begin);
      for (int64_t k = 0; k < length; ++k, row += inner) {
        for (int64_t c = 0; c < width; ++c)
          columns[c] = accumulate(columns[c], row[c], begin + c, k);
      }
      begin += width;
    }
  };
  ctx.parallel_for(lanes.count(), std::max<int64_t>(grain_for(length), 32), body);
  return {};
}

}  // namespace depute
