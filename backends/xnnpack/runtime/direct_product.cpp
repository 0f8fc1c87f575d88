#include "direct_product.hpp"

namespace depute::xnnpack {
namespace {

// In words, to suit a second-level cache of 512 KiB or more.
constexpr int64_t kMostKept = 64 << 10, kMostGathered = 128 << 10;
// Routines may write this far past a gathered row.
constexpr int64_t kOverwrite = 16;

}  // namespace

Blocked::Layout DirectProduct::pixel_layout(int64_t depth, int64_t most_depth,
                                            int64_t row_words) const {
  const Shape& shape = graph_.output(node_).shape;
  const int64_t columns = shape.back(), rows = count(shape) / columns;
  // Rows that are quantized as they come are often few, and then nothing is packed at all.
  const int64_t most_kept = node_.dynamic_dims ? kMostKept / 16 : kMostKept;
  const bool keeps = round_up(columns, kLeastColumns) * depth <= most_kept;
  const int64_t block_rows =
      keeps ? 48 : std::clamp<int64_t>(kMostGathered / (row_words + 1), 96, 768);
  if (rows <= kMostDotRows && !keeps) most_depth = depth;
  const int64_t block_depth = round_up(ceil_div(depth, ceil_div(depth, most_depth)), 16);
  // An odd number of lines spreads the rows over the sets of the cache.
  const int64_t step = row_words ? round_up(row_words + kOverwrite, 16) | 16 : 0;
  return {rows, columns, depth, block_rows, block_depth, keeps && may_keep_, step};
}

}  // namespace depute::xnnpack
