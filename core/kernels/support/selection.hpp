// Selection: the elements that indices pick from a tensor. Every indexing op reads or writes one.
#pragma once

#include "kernels/support/view.hpp"

namespace depute {

// Selected element p is at the address of `base`'s element p, plus `offsets[p]` elements. The two
// views have the same sizes. A dim that comes from the indices has a stride of 0 in `base`.
struct Selection {
  View base, offsets;

  void append(int64_t size, int64_t base_stride, int64_t offsets_stride) {
    base.append(size, base_stride);
    offsets.append(size, offsets_stride);
  }
};

enum class Combine { kAssign, kAdd, kMultiply, kMax, kMin };

enum class Negatives { kRefused, kFromTheEnd };

// Checks the indices against `size`, and gives each index times `stride`, in scratch memory.
Status index_offsets(Context& ctx, const Tensor& indices, int64_t size, int64_t stride,
                     Negatives negatives, View& offsets);

// Gives each flat position where `mask` is not zero, times `stride`, in scratch memory.
Status mask_offsets(Context& ctx, const Tensor& mask, int64_t stride, View& offsets);

// Copies the selected elements to `out`, resized to `shape`, which must have as many elements.
Status read_selection(Context& ctx, const Selection& selection, Sizes shape, Tensor& out);

// Writes `values`, broadcast to the selection, in order: if an index repeats, the last write wins.
Status write_selection(Context& ctx, const Selection& selection, View values, Combine combine);

}  // namespace depute
