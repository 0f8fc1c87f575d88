// A stack allocator over the buffer that the application provides.
#include "runtime/board/board_platform.hpp"

#include <algorithm>
#include <cstring>

namespace depute {

void* BoardPlatform::allocate(size_t size) {
  constexpr uintptr_t kAlignment = 64;
  char* const base = static_cast<char*>(options_.memory);
  size_t start = top_ + sizeof(Block);
  start += -(reinterpret_cast<uintptr_t>(base) + start) % kAlignment;
  if (start > options_.memory_size || size > options_.memory_size - start) return nullptr;
  Block* const block = reinterpret_cast<Block*>(base + start) - 1;
  *block = {newest_, top_, false};
  newest_ = block;
  top_ = start + size;
  peak_ = std::max(peak_, top_);
  return std::memset(base + start, 0, size);
}

void BoardPlatform::release(void* memory) {
  if (memory) static_cast<Block*>(memory)[-1].released = true;
  for (; newest_ && newest_->released; newest_ = newest_->below) top_ = newest_->start;
}

}  // namespace depute
