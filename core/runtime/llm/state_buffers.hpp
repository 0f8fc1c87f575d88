// StateBuffers: a language model's mutable buffers, as memory that can be copied out and back.
// depute/llm/state.py gives the buffers their names.
#pragma once

#include <vector>

#include "runtime/executor/executor.hpp"

namespace depute {

// The state holds the text's positions below `count`. Positions below `end` have been written, so a
// ring buffer may have overwritten its oldest ones.
struct Filled {
  size_t count = 0, end = 0;
};

class StateBuffers {
 public:
  // Finds all `count` buffers, or none if any is missing, as when a backend keeps some to itself.
  void find(const Executor& executor, size_t count, size_t context);
  bool exist() const { return !buffers_.empty(); }

  // Returns the byte ranges that hold the filled positions, and no stale data from another text.
  // Unless `everything`, it skips full-length KV caches, which later tokens only append to.
  std::vector<Span<char>> pieces(Filled filled, bool everything) const;

 private:
  struct Buffer {
    Span<char> bytes;
    // A KV cache is laid out as [heads, rows, head size]. For any other buffer, `rows` is 0.
    size_t heads, rows;
  };

  std::vector<Buffer> buffers_;
  size_t context_ = 0;
};

}  // namespace depute
