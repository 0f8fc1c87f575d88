// Checks and arithmetic on dims and shapes.
#pragma once

#include "runtime/kernel.hpp"

namespace depute {

// A grain is the fewest items worth a parallel task. This is the grain for cheap elementwise work.
constexpr int64_t kGrain = 32768;

// Returns the grain for items that each cost as much as `cost` cheap elements.
inline int64_t grain_for(double cost) { return 1 + static_cast<int64_t>(kGrain / (cost + 1)); }

// Makes a negative dim count from the end. As in PyTorch, a 0-d tensor admits 0 and -1.
inline Status wrap_dim(Context& ctx, int64_t& dim, int64_t rank) {
  const int64_t limit = std::max<int64_t>(rank, 1);
  DEPUTE_CHECK(ctx, dim >= -limit && dim < limit, "dim ", dim, " is out of range for a tensor of ",
               rank, " dims");
  if (dim < 0) dim += limit;
  return {};
}

// The sizes of a tensor, with a 0-d one taken as a vector of one element.
inline Ints at_least_1d(Sizes sizes) { return sizes.empty() ? Ints{1} : Ints(sizes); }

class DimSet {
 public:
  static DimSet all() { return DimSet(~uint64_t{0}); }
  explicit DimSet(uint64_t bits = 0) : bits_(bits) {}

  bool has(int64_t dim) const { return (bits_ >> dim) & 1; }
  Status add(Context& ctx, Sizes dims, int64_t rank) {
    for (int64_t dim : dims) {
      DEPUTE_TRY(wrap_dim(ctx, dim, rank));
      DEPUTE_CHECK(ctx, !has(dim), "dim ", dim, " appears twice in ", dims);
      bits_ |= uint64_t{1} << dim;
    }
    return {};
  }

 private:
  uint64_t bits_;
};

// Replaces `shape` with the broadcast of `shape` and `other`.
inline Status broadcast_with(Context& ctx, Ints& shape, Sizes other) {
  Ints result;
  for (size_t back = std::max(shape.size(), other.size()); back > 0; --back) {
    const int64_t a = back <= shape.size() ? shape[shape.size() - back] : 1;
    const int64_t b = back <= other.size() ? other[other.size() - back] : 1;
    DEPUTE_CHECK(ctx, a == b || a == 1 || b == 1, "the sizes ", Sizes(shape), " and ", other,
                 " do not broadcast");
    result.push_back(a == 1 ? b : a);
  }
  shape = result;
  return {};
}

// Returns `items`, with the `count` items that start at `at` replaced by `others`.
inline Ints spliced(Sizes items, size_t at, size_t count, Sizes others = {}) {
  Ints result = items.first(at);
  for (int64_t item : others) result.push_back(item);
  for (int64_t item : items.from(at + count)) result.push_back(item);
  return result;
}

inline Status check_same_type(Context& ctx, const Tensor& a, const Tensor& b) {
  DEPUTE_CHECK(ctx, a.type() == b.type(), "the dtypes ", a.type(), " and ", b.type(),
               " must be the same");
  return {};
}

inline Status check_int64(Context& ctx, const Tensor& indices) {
  DEPUTE_CHECK(ctx, indices.type() == DType::kInt64, "indices must be int64, not ", indices.type());
  return {};
}

}  // namespace depute
