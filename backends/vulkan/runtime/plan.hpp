// Where barriers go, and which intermediates may share memory.
#pragma once

#include "blob.hpp"

namespace depute::vulkan {

struct Plan {
  explicit Plan(const Blob& blob);
  // Gives offsets to the storages whose `sizes` are not 0, and returns the total.
  uint64_t pack(const std::vector<uint64_t>& sizes, std::vector<uint64_t>& offsets) const;

  // For each step. The steps of one phase are independent, and a barrier ends it.
  std::vector<uint32_t> phases;
  // For each storage, the phases in which it is in use. Since memory changes hands only between
  // phases, sharing it never costs a barrier.
  struct Lifetime {
    uint32_t first = UINT32_MAX, last = 0;
  };
  std::vector<Lifetime> lifetimes;
};

}  // namespace depute::vulkan
