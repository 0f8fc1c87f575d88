// StateBuffers: a language model's mutable buffers, as memory that can be copied out and back.
// depute/llm/state.py gives the buffers their names.
#pragma once

#include <vector>

#include "runtime/executor/executor.hpp"

namespace depute {

// Which positions the state holds: those below `count`, unless a ring has lost them to the later
// positions up to `end`.
struct Filled {
  size_t count = 0, end = 0;
};

class StateBuffers {
 public:
  // Finds nothing unless all `count` buffers are there. A backend may hold some in its own memory.
  void find(const Executor& executor, size_t count, size_t context);
  bool exist() const { return !buffers_.empty(); }

  // Returns the memory that holds the text, and nothing that is left from another text. Without
  // `everything`, it leaves out the buffers that later tokens only append to.
  std::vector<Span<char>> pieces(Filled filled, bool everything) const;

 private:
  struct Buffer {
    Span<char> bytes;
    // Keys and values are `heads` runs of `rows` positions. Other buffers have 0 rows.
    size_t heads, rows;
  };

  std::vector<Buffer> buffers_;
  size_t context_ = 0;
};

}  // namespace depute
