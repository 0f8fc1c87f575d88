// The Platform for bare metal, where the application provides the memory, the clock and the log.
#pragma once

#include <algorithm>
#include <cstring>

#include "depute/depute.h"
#include "runtime/platform.hpp"

namespace depute {

class BoardPlatform final : public Platform {
 public:
  static constexpr uintptr_t kAlignment = 64;

  // Allocates from `options.memory`, whose first `taken` bytes are already in use.
  BoardPlatform(const depute_load_options& options, size_t taken)
      : options_(options), top_(taken), peak_(taken) {}

  void (*listener)(void* user_data, const depute_event*) = nullptr;
  void* listener_data = nullptr;

  size_t peak() const { return peak_; }

  void* allocate(size_t size) override {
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

  void release(void* memory) override {
    if (memory) static_cast<Block*>(memory)[-1].released = true;
    for (; newest_ && newest_->released; newest_ = newest_->below) top_ = newest_->start;
  }

  uint64_t now_ns() override { return options_.now_ns ? options_.now_ns(options_.user_data) : 0; }
  void log(depute_log_level level, const char* message) override {
    if (options_.log) options_.log(options_.user_data, level, message);
  }
  bool profiling() const override { return listener; }
  void event(const depute_event& event) override {
    if (listener) listener(listener_data, &event);
  }

 private:
  // Allocations form a stack. A released block is reused once all blocks above it are released.
  struct Block {
    Block* below;
    size_t start;
    bool released;
  };

  depute_load_options options_;
  size_t top_, peak_;
  Block* newest_ = nullptr;
};

}  // namespace depute
