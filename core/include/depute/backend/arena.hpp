// Memory planning: packs tensors into one buffer. Tensors with disjoint lifetimes may share bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace depute {
inline namespace for_backends {

// The first and the last time at which a tensor is in use, counted in any unit, such as operators.
struct Lifetime {
  uint32_t first = 0, last = UINT32_MAX;
};

// A first-fit planner, which computes offsets and allocates nothing. There are two ways to use it:
// - If all lifetimes are known, `place` each tensor with its lifetime. Largest first packs best.
// - Otherwise follow the execution order: `place` a tensor without a lifetime when it is written,
//   and `release` the tensor after its last use.
// Each call takes time proportional to `count()`.
class ArenaPlanner {
 public:
  // Returns the lowest offset at which `bytes` bytes are free for the whole lifetime. An offset is
  // a sum of sizes, so round every size up to the alignment that you need.
  uint64_t place(uint64_t bytes, Lifetime lifetime = {}) {
    uint64_t offset = 0;
    for (const Block& other : blocks_) {
      if (lifetime.last < other.lifetime.first || other.lifetime.last < lifetime.first) continue;
      if (offset + bytes <= other.start) break;
      offset = std::max(offset, other.end);
    }
    // An empty tensor may have the same offset as another tensor. Keep the empty one earlier in the
    // list, so that `release` frees it first.
    auto next = first_from(offset);
    while (next != blocks_.end() && next->end == offset) ++next;
    blocks_.insert(next, {offset, offset + bytes, lifetime});
    size_ = std::max(size_, offset + bytes);
    return offset;
  }
  // Frees the tensor at `offset`, if there is one.
  void release(uint64_t offset) {
    const auto block = first_from(offset);
    if (block != blocks_.end() && block->start == offset) blocks_.erase(block);
  }
  // The number of tensors that have been placed and not released.
  size_t count() const { return blocks_.size(); }
  // The size in bytes that the buffer needs.
  uint64_t size() const { return size_; }

 private:
  struct Block {
    uint64_t start, end;
    Lifetime lifetime;
  };
  std::vector<Block>::iterator first_from(uint64_t offset) {
    return std::partition_point(blocks_.begin(), blocks_.end(),
                                [&](const Block& block) { return block.start < offset; });
  }

  std::vector<Block> blocks_;  // Sorted by start.
  uint64_t size_ = 0;
};

}  // namespace for_backends
}  // namespace depute
