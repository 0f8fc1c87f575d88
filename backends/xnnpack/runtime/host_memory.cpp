#include "host_memory.hpp"

#include <algorithm>
#include <cstring>

namespace depute::xnnpack {
namespace {

thread_local const depute_host* current_host = nullptr;

// Before each block. It keeps the host's alignment, which is the most that XNNPACK asks for.
struct alignas(64) Receipt {
  const depute_host* host;
  size_t size;
};

void* take_block(void*, size_t size) {
  if (size > SIZE_MAX / 2) return nullptr;
  void* block = current_host->allocate(current_host, sizeof(Receipt) + size);
  return block ? new (block) Receipt{current_host, size} + 1 : nullptr;
}

void give_block_back(void*, void* memory) {
  if (!memory) return;
  Receipt* receipt = static_cast<Receipt*>(memory) - 1;
  receipt->host->release(receipt->host, receipt);
}

void* resize_block(void*, void* old, size_t size) {
  void* memory = take_block(nullptr, size);
  if (!memory || !old) return memory;
  std::memcpy(memory, old, std::min(size, static_cast<Receipt*>(old)[-1].size));
  give_block_back(nullptr, old);
  return memory;
}

void* take_aligned_block(void*, size_t alignment, size_t size) {
  return alignment <= alignof(Receipt) ? take_block(nullptr, size) : nullptr;
}

}  // namespace

void take_memory_from(const depute_host* host) { current_host = host; }

const xnn_allocator kHostAllocator = {nullptr,         take_block,         resize_block,
                                      give_block_back, take_aligned_block, give_block_back};

}  // namespace depute::xnnpack
