// Allocation through the host, which is the depute runtime that loaded this plugin. Everything
// whose size a blob controls is allocated this way, so that the host's memory limit applies.
#pragma once

#include <xnnpack.h>

#include <memory>
#include <new>
#include <vector>

#include "depute/backend.h"

namespace depute::xnnpack {

// Sets the host that this thread allocates from. XNNPACK has one allocator for the whole process,
// so every call into the plugin starts with this.
void use_host_memory(const depute_host* host);

// Returns null if the host refuses.
void* host_allocate(size_t size);
void host_free(void* memory);

// XNNPACK's allocator. XNNPACK does not check every small allocation for null, so if the host
// refuses one, a limited amount comes from the heap instead. `was_overdrawn` returns whether that
// has happened on this thread since it was last called.
extern const xnn_allocator kHostAllocator;
bool was_overdrawn();

template <class T>
struct HostAllocator {
  using value_type = T;

  HostAllocator() = default;
  template <class Other>
  HostAllocator(const HostAllocator<Other>&) {}

  T* allocate(size_t count) {
    void* memory = host_allocate(count * sizeof(T));
    return memory ? static_cast<T*>(memory) : throw std::bad_alloc();
  }
  void deallocate(T* memory, size_t) { host_free(memory); }
  bool operator==(const HostAllocator&) const { return true; }
  bool operator!=(const HostAllocator&) const { return false; }
};

template <class T>
using HostVector = std::vector<T, HostAllocator<T>>;

struct HostRelease {
  const depute_host* host;
  void operator()(void* memory) const { host->release(host, memory); }
};
using HostMemory = std::unique_ptr<void, HostRelease>;

}  // namespace depute::xnnpack
