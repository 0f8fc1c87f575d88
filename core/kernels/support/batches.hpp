// The leading dimensions that matrix products and attention broadcast over.
#pragma once

#include "runtime/kernel.hpp"

namespace depute {

// All but the last `count` sizes.
inline Sizes leading(Sizes sizes, size_t count) {
  return sizes.first(sizes.size() - std::min(count, sizes.size()));
}

// Whether `from` expands to `to`.
inline bool expands(Sizes from, Sizes to) {
  if (from.size() > to.size()) return false;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1 && from[i] != to[to.size() - from.size() + i]) return false;
  }
  return true;
}

// What both expand to, if anything: check with `expands`.
inline Ints joint_batch(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  Ints joint(a);
  for (size_t i = 0, j = a.size() - b.size(); i < b.size(); ++i, ++j) {
    if (joint[j] == 1) joint[j] = b[i];
  }
  return joint;
}

// The item of a batch of sizes `from` that is item `index` once it is expanded to `to`.
inline int64_t source_item(int64_t index, Sizes from, Sizes to) {
  int64_t item = 0, step = 1;
  for (size_t i = from.size(), j = to.size(); i-- > 0; step *= from[i]) {
    const int64_t size = to[--j];
    if (from[i] != 1) item += index % size * step;
    index /= size;
  }
  return item;
}

}  // namespace depute
