// StateBuffers: a language model's mutable buffers, as memory that can be copied out and back.
// depute/llm/state.py gives the buffers their names.
#pragma once

#include <vector>

#include "runtime/executor/executor.hpp"

namespace depute {

// How much of the state is in use. It holds the text's first `count` tokens. `end` is one past the
// highest position written, and exceeds `count` after a rollback. A KV cache that is a ring buffer
// keeps only the latest positions before `end`.
struct Filled {
  size_t count = 0, end = 0;
};

class StateBuffers {
 public:
  // Finds all `count` buffers. If any is missing, as when a backend holds it in its own memory,
  // this finds none.
  void find(const Executor& executor, size_t count, size_t context);
  bool exist() const { return !buffers_.empty(); }

  // Returns the byte ranges that hold the filled positions, and no stale data from another text.
  // Unless `everything` is set, it skips KV caches that span the whole context: later tokens only
  // append to those, so they need no copy to be rolled back.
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
