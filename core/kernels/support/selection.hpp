// The elements that indices pick from a tensor. Every indexing op reads or writes one of these.
#pragma once

#include "kernels/support/view.hpp"

namespace depute {

// The element at a position is `base`'s, moved by the offset at that position of `offsets`.
// The two have the same sizes; a dim that the indices choose has a stride of 0 in `base`.
struct Selection {
  View base, offsets;

  void append(int64_t size, int64_t base_stride, int64_t offsets_stride) {
    base.append(size, base_stride);
    offsets.append(size, offsets_stride);
  }
};

// How a written element meets the one that is there.
enum class Combine { kAssign, kAdd, kMultiply, kMax, kMin };

enum class Negatives { kRefused, kFromTheEnd };

// Checks the indices against `size`, and gives each times `stride`, in scratch memory.
Status index_offsets(Context& ctx, const Tensor& indices, int64_t size, int64_t stride,
                     Negatives negatives, View& offsets);

// The same for the flat positions where `mask` is not zero.
Status mask_offsets(Context& ctx, const Tensor& mask, int64_t stride, View& offsets);

// `out` gets the sizes `shape`, whose product must be the selection's.
Status read_selection(Context& ctx, const Selection& selection, Sizes shape, Tensor& out);

// `values` broadcasts to the selection. Writes go in order, so among repeats the last one wins.
Status write_selection(Context& ctx, const Selection& selection, View values, Combine combine);

}  // namespace depute
