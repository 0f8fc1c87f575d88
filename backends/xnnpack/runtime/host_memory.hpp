// Whatever a blob can make large comes from the host, so that the host's limit on memory holds.
#pragma once

#include <xnnpack.h>

#include <new>
#include <vector>

#include "depute/backend.h"

namespace depute::xnnpack {

// XNNPACK has one allocator for the process. So each call says whose memory this thread now takes.
void take_memory_from(const depute_host* host);

// Null if the host refuses.
void* take_block(size_t size);
void give_block_back(void* memory);

// XNNPACK does not check all its small allocations. So it may overdraw a little, and the caller
// asks afterwards whether it has. Asking clears the answer.
extern const xnn_allocator kHostAllocator;
bool was_overdrawn();

template <class T>
struct HostAllocator {
  using value_type = T;

  HostAllocator() = default;
  template <class Other>
  HostAllocator(const HostAllocator<Other>&) {}

  T* allocate(size_t count) {
    void* memory = take_block(count * sizeof(T));
    return memory ? static_cast<T*>(memory) : throw std::bad_alloc();
  }
  void deallocate(T* memory, size_t) { give_block_back(memory); }
  bool operator==(const HostAllocator&) const { return true; }
  bool operator!=(const HostAllocator&) const { return false; }
};

template <class T>
using HostVector = std::vector<T, HostAllocator<T>>;

}  // namespace depute::xnnpack
