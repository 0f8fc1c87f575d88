#include "host_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace depute::xnnpack {
namespace {

// More than `check_memory` lets pass unasked.
constexpr size_t kMostOverdraft = 48 << 20;

thread_local const depute_host* current_host = nullptr;
thread_local size_t overdraft = 0;

// Before each block. It keeps the host's alignment, which is the most that XNNPACK asks for.
struct alignas(64) Receipt {
  // Null for an overdraft.
  const depute_host* host;
  size_t size;
};

void* take_or_overdraw(void*, size_t size) {
  if (void* memory = take_block(size)) return memory;
  void* block = nullptr;
  if (size > kMostOverdraft || overdraft + size > kMostOverdraft ||
      posix_memalign(&block, alignof(Receipt), sizeof(Receipt) + size)) {
    return nullptr;
  }
  overdraft += sizeof(Receipt) + size;
  return new (block) Receipt{nullptr, size} + 1;
}

void* take_aligned(void*, size_t alignment, size_t size) {
  return alignment <= alignof(Receipt) ? take_or_overdraw(nullptr, size) : nullptr;
}

void* resize_block(void*, void* old, size_t size) {
  void* memory = take_or_overdraw(nullptr, size);
  if (!memory || !old) return memory;
  std::memcpy(memory, old, std::min(size, static_cast<Receipt*>(old)[-1].size));
  give_block_back(old);
  return memory;
}

void release_block(void*, void* memory) { give_block_back(memory); }

}  // namespace

void take_memory_from(const depute_host* host) { current_host = host, overdraft = 0; }

void* take_block(size_t size) {
  if (size > SIZE_MAX / 2) return nullptr;
  void* block = current_host->allocate(current_host, sizeof(Receipt) + size);
  return block ? new (block) Receipt{current_host, size} + 1 : nullptr;
}

void give_block_back(void* memory) {
  if (!memory) return;
  Receipt* receipt = static_cast<Receipt*>(memory) - 1;
  receipt->host ? receipt->host->release(receipt->host, receipt) : std::free(receipt);
}

const xnn_allocator kHostAllocator = {nullptr,       take_or_overdraw, resize_block,
                                      release_block, take_aligned,     release_block};

bool was_overdrawn() { return std::exchange(overdraft, 0) > 0; }

}  // namespace depute::xnnpack
