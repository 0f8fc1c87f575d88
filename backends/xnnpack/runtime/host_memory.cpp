// Allocates through the host, which is the depute runtime that is calling this plugin on the
// current thread. A header before each block records which host must free it.
#include "host_memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace depute::xnnpack {
namespace {

// The most bytes that XNNPACK may take from the heap after the host refuses an allocation. This is
// more than 32 MiB, since `check_memory` approves up to that much without asking the host.
constexpr size_t kMaxOverdraft = 48 << 20;

thread_local const depute_host* current_host = nullptr;
thread_local size_t overdraft = 0;

// The header's size preserves the host's 64-byte alignment, which is the most that XNNPACK needs.
struct alignas(64) BlockHeader {
  // Null if the block came from the heap.
  const depute_host* host;
  size_t size;
};
constexpr std::align_val_t kBlockAlignment{alignof(BlockHeader)};

void* allocate_or_overdraw(void*, size_t size) {
  if (void* memory = host_allocate(size)) return memory;
  if (size > kMaxOverdraft || overdraft + size > kMaxOverdraft) return nullptr;
  void* block = operator new(sizeof(BlockHeader) + size, kBlockAlignment, std::nothrow);
  if (!block) return nullptr;
  overdraft += sizeof(BlockHeader) + size;
  return new (block) BlockHeader{nullptr, size} + 1;
}

void* allocate_aligned(void*, size_t alignment, size_t size) {
  return alignment <= alignof(BlockHeader) ? allocate_or_overdraw(nullptr, size) : nullptr;
}

void* resize_block(void*, void* old, size_t size) {
  void* memory = allocate_or_overdraw(nullptr, size);
  if (!memory || !old) return memory;
  std::memcpy(memory, old, std::min(size, static_cast<BlockHeader*>(old)[-1].size));
  host_free(old);
  return memory;
}

void release_block(void*, void* memory) { host_free(memory); }

}  // namespace

void use_host_memory(const depute_host* host) { current_host = host, overdraft = 0; }

void* host_allocate(size_t size) {
  if (size > SIZE_MAX / 2) return nullptr;
  void* block = current_host->allocate(current_host, sizeof(BlockHeader) + size);
  return block ? new (block) BlockHeader{current_host, size} + 1 : nullptr;
}

void host_free(void* memory) {
  if (!memory) return;
  BlockHeader* header = static_cast<BlockHeader*>(memory) - 1;
  header->host ? header->host->release(header->host, header)
               : operator delete(header, kBlockAlignment);
}

const xnn_allocator kHostAllocator = {nullptr,       allocate_or_overdraw, resize_block,
                                      release_block, allocate_aligned,     release_block};

bool was_overdrawn() { return std::exchange(overdraft, 0) > 0; }

}  // namespace depute::xnnpack
