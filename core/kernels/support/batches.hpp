// Broadcasting over batch dims, which are the leading dims of matmul's and attention's inputs.
#pragma once

#include "runtime/kernel.hpp"

namespace depute {

// Returns all but the last `count` sizes.
inline Sizes leading(Sizes sizes, size_t count) {
  return sizes.first(sizes.size() - std::min(count, sizes.size()));
}

// Whether the sizes `from` broadcast to `to`.
inline bool expands(Sizes from, Sizes to) {
  if (from.size() > to.size()) return false;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1 && from[i] != to[to.size() - from.size() + i]) return false;
  }
  return true;
}

// Returns the sizes that `a` and `b` broadcast to. The caller must check the result with `expands`.
inline Ints joint_batch(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  Ints joint(a);
  for (size_t i = 0, j = a.size() - b.size(); i < b.size(); ++i, ++j) {
    if (joint[j] == 1) joint[j] = b[i];
  }
  return joint;
}

// Maps a flat index in the broadcast batch `to` back to a flat index in the original batch `from`.
inline int64_t source_item(int64_t index, Sizes from, Sizes to) {
  int64_t item = 0, stride = 1;
  for (size_t i = from.size(), j = to.size(); i-- > 0; stride *= from[i]) {
    const int64_t size = to[--j];
    if (from[i] != 1) item += index % size * stride;
    index /= size;
  }
  return item;
}

}  // namespace depute
