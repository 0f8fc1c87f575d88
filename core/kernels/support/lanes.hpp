// A tensor seen as lanes: the runs of elements that a reduction, scan or sort takes together.
#pragma once

#include "kernels/support/view.hpp"

namespace depute {

// The sizes [outer, length, inner]. Lanes are numbered in row-major order of [outer, inner].
struct Lanes {
  int64_t outer = 1, length = 1, inner = 1;

  int64_t count() const { return outer * inner; }
  // Where a lane starts. Its elements are `inner` apart.
  int64_t start(int64_t lane) const { return lane / inner * length * inner + lane % inner; }
  Lanes with_length(int64_t other) const { return {outer, other, inner}; }
};

// Along one dim, which is wrapped.
inline Status lanes_along(Context& ctx, Sizes shape, int64_t& dim, Lanes& lanes) {
  DEPUTE_TRY(wrap_dim(ctx, dim, shape.size()));
  lanes = {};
  if (!shape.empty()) lanes = {product(shape.first(dim)), shape[dim], product(shape.from(dim + 1))};
  return {};
}

// An input made ready to be reduced.
struct Reduction {
  Tensor values;
  Lanes lanes;
  Ints result_shape;

  // Converts `in` to `dtype` and then to `loop_type`, and moves the dims together if they are not.
  Status prepare(Context& ctx, const Tensor& in, DimSet dims, bool keepdim, DType dtype,
                 DType loop_type);
};

// No dims, like an empty list of them, means all.
Status reduced_dims(Context& ctx, const std::optional<Ints>& given, int64_t rank, DimSet& dims);

constexpr int64_t kFoldPiece = 16384, kFoldWays = 8, kFoldColumns = 256;

// Several accumulators, so that the loop is vectorized and no step waits for the one before.
template <class A, class T, class Step, class Merge>
A fold_run(const T* x, int64_t begin, int64_t end, int64_t lane, A start, Step step, Merge merge) {
  A total = start;
  if (end - begin >= 2 * kFoldWays) {
    A ways[kFoldWays];
    std::fill_n(ways, kFoldWays, start);
    for (; begin + kFoldWays <= end; begin += kFoldWays) {
#pragma GCC unroll 1
      for (int64_t w = 0; w < kFoldWays; ++w)
        ways[w] = step(ways[w], x[begin + w], lane, begin + w);
    }
    for (const A& way : ways) total = merge(total, way);
  }
  for (; begin < end; ++begin) total = step(total, x[begin], lane, begin);
  return total;
}

// One result for each lane, in scratch memory. step(total, x, lane, position) takes in an element
// and merge(a, b) joins two totals, in an order that does not depend on the number of threads.
template <class T, class A, class Step, class Merge>
Status fold(Context& ctx, const Reduction& reduction, A start, Step step, Merge merge,
            A*& results) {
  const Lanes lanes = reduction.lanes;
  const int64_t length = lanes.length, inner = lanes.inner;
  const T* data = reduction.values.as<T>();
  if (inner == 1) {
    const int64_t pieces = std::max<int64_t>((length + kFoldPiece - 1) / kFoldPiece, 1);
    DEPUTE_TRY(ctx.scratch(lanes.outer * pieces, results));
    A* totals = results;
    const auto body = [=](int64_t begin, int64_t end, size_t) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t lane = pieces == 1 ? i : i / pieces, from = (i - lane * pieces) * kFoldPiece;
        totals[i] = fold_run(data + lane * length, from, std::min(from + kFoldPiece, length), lane,
                             start, step, merge);
      }
    };
    ctx.parallel_for(lanes.outer * pieces, grain_for(length / pieces), body);
    for (int64_t lane = 0; pieces > 1 && lane < lanes.outer; ++lane) {
      A total = start;
      for (int64_t i = 0; i < pieces; ++i) total = merge(total, totals[lane * pieces + i]);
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
        for (int64_t c = 0; c < width; ++c) columns[c] = step(columns[c], row[c], begin + c, k);
      }
      begin += width;
    }
  };
  ctx.parallel_for(lanes.count(), std::max<int64_t>(grain_for(length), 32), body);
  return {};
}

}  // namespace depute
