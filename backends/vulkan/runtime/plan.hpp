// Plans where barriers go between dispatches, and which intermediate tensors share memory.
#pragma once

#include "blob.hpp"

namespace depute::vulkan {

struct Plan {
  explicit Plan(const Blob& blob);
  // Sets an arena offset for each storage whose size is not 0, and returns the arena's size.
  uint64_t pack(const std::vector<uint64_t>& sizes, std::vector<uint64_t>& offsets) const;

  // Each dispatch's phase. A phase is a run of independent dispatches that ends with a barrier.
  std::vector<uint32_t> phases;
  // The phases in which each storage is in use. Memory is reused only between phases, so reuse
  // never costs an extra barrier.
  std::vector<Lifetime> lifetimes;
};

}  // namespace depute::vulkan
