// Whatever a blob can make large comes from the host, so that the host's limit on memory holds.
#pragma once

#include <xnnpack.h>

#include <new>
#include <vector>

#include "depute/backend.h"

namespace depute::xnnpack {

// XNNPACK has one allocator for the process. So each call says whose memory this thread now takes.
void take_memory_from(const depute_host* host);
extern const xnn_allocator kHostAllocator;

template <class T>
struct HostAllocator {
  using value_type = T;

  HostAllocator() = default;
  template <class Other>
  HostAllocator(const HostAllocator<Other>&) {}

  T* allocate(size_t count) {
    void* memory = kHostAllocator.allocate(nullptr, count * sizeof(T));
    return memory ? static_cast<T*>(memory) : throw std::bad_alloc();
  }
  void deallocate(T* memory, size_t) { kHostAllocator.deallocate(nullptr, memory); }
  bool operator==(const HostAllocator&) const { return true; }
  bool operator!=(const HostAllocator&) const { return false; }
};

template <class T>
using HostVector = std::vector<T, HostAllocator<T>>;

}  // namespace depute::xnnpack
