// A linear or a convolution as a matrix product, cut into blocks that stay in cache.
//
// Large weights stay where the file is mapped. Each block of them is packed just before all rows
// pass over it, and fetched while the block before it is in use. That costs a run about 1%, and
// loading then copies nothing. Small weights are packed once and kept.
#pragma once

#include <utility>

#include "step.hpp"
#include "vector/routines.hpp"

namespace depute::xnnpack {

// Whole tensors. The addend may be null.
struct Operands {
  const void* in;
  void* out;
  const void* addend;
  // In elements, between rows of the result and of the addend.
  int64_t out_step;
};

// Where a tensor would start, if its part numbered `part` were at `memory`.
inline void* origin(char* memory, int64_t part, size_t part_bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) - part * part_bytes);
}

// The start of the `i`th of `parts` nearly equal parts, each a multiple of `unit` but for the last.
inline int64_t cut(int64_t total, int64_t unit, int64_t i, int64_t parts) {
  return std::min(total, ceil_div(total, unit) * i / parts * unit);
}

// What a product writes, with the nodes that it has absorbed. The bounds of int8 are from before a
// sum.
struct Outcome {
  ValueId result = kNone, addend = kNone;
  float low = 0, high = 0;

  bool is_clamped() const { return low != -INFINITY || high != INFINITY; }
};

class Blocked : public Step {
 public:
  using Step::Step;

  void reshape() override;
  Access access() const override;
  Room room() const override;
  void run(void* const* data) override { run_all(operands(data)); }

  // Until the next `reshape`, these take over the elementwise node that reads the result.
  bool absorb_addition(const Node& node);
  bool absorb_clamp(const Node& node);

  Operands operands(void* const* data) const;
  void run_all(const Operands& operands);
  // For a caller that shares out the pixels itself, and gives each thread its `room`.
  virtual bool runs_by_pixels() const { return layout_.keeps_weights; }
  size_t columns() const { return layout_.columns; }
  void run_pixels(const Operands& operands, int64_t first, int64_t count, char* room);
  // For a caller that takes the result as slices: all the rows of up to kGroupColumns columns.
  bool runs_by_columns() const;
  // Until the next `reshape`.
  void share_whole_columns();
  // Each slice is made `at` bytes into a thread's room, for `then(slice, first_column, columns)`.
  template <class Then>
  void run_slices(void* const* data, size_t at, Then then) {
    const Operands whole = operands(data);
    gather_shared(whole);
    each_task(tasks_.size(), [&](size_t i, size_t thread) {
      const Piece& piece = pieces_[tasks_[i].first_piece];
      char* slice = session_.room(thread) + at;
      void* out = origin(slice, piece.column, graph_.output(node_).element_size());
      run_task({whole.in, out, nullptr, kGroupColumns}, tasks_[i], thread);
      then(slice, piece.column, piece.columns);
    });
  }

 protected:
  // Sizes are in words.
  struct Layout {
    int64_t rows, columns, depth;
    int64_t block_rows, block_depth;
    bool keeps_weights;
    // What each row takes once it is gathered; 0 if it is read where it lies.
    int64_t gathered_step = 0;
    // What each row of a block takes for sums that are not yet results.
    int64_t sums_step = 0;
    int64_t planes = 1;
    // What a packed column takes besides its depth: for totals and scales, and to keep planes
    // apart in the cache.
    int64_t spare_lines = 1;
  };
  // A block of the weights.
  struct Piece {
    int64_t column, columns, k, depth;
    // What each plane takes once packed, and where the first is kept.
    int64_t words;
    size_t kept_at;
  };
  struct Block {
    int64_t row, rows;
    const Piece& piece;
    // Each is null if the rows, or the weights, are to be read where they lie.
    const Word *gathered, *packed;
    Word* sums;
    Ahead ahead;
  };

  virtual Layout lay_out() = 0;
  virtual void gather(const Operands&, int64_t row, int64_t rows, Word* to) = 0;
  virtual void pack(const Piece&, Word* to) const = 0;
  // The memory that `pack` will read.
  virtual Ahead source(const Piece&) const = 0;
  virtual void multiply(const Operands&, const Block&) = 0;

  // Calls `body(task, thread)` in parallel. A thread may keep what it gathers for its next tasks.
  template <class Body>
  void each_task(size_t count, Body body) {
    held_.assign(session_.host->threads, -1);
    session_.in_parallel(count, body);
  }
  // Whether the thread has yet to gather the block that starts at `row`. It is then taken to have.
  bool must_gather(size_t thread, int64_t row) { return std::exchange(held_[thread], row) != row; }

  bool packs_in_each_run() const;
  Windows windows(const void* data) const;
  template <class T>
  const T* constant(size_t input) const {
    return input < node_.inputs.size() ? static_cast<const T*>(graph_.input(node_, input).data.data)
                                       : nullptr;
  }

  Layout layout_ = {};
  Outcome outcome_;

 private:
  struct Task {
    int64_t row, rows;
    size_t first_piece, end_piece;
  };

  void share_out(int64_t blocks);
  void cut_weights(int64_t groups);
  void add_tasks(int64_t blocks, size_t first_piece, size_t end_piece, size_t pieces_each);
  bool shares_rows() const;
  Word* shared_rows() const;
  void gather_shared(const Operands&);
  void run_task(const Operands&, const Task&, size_t thread);
  void run_pieces(const Operands&, const Task&, const Word* gathered, Word* room);

  HostVector<Piece> pieces_;
  HostVector<Task> tasks_;
  // For each thread, the first of the rows that it has gathered.
  std::vector<int64_t> held_;
  // Threads share out the columns, and all read the same rows.
  bool by_columns_ = false;
  // What `pieces_` was cut for.
  int64_t groups_ = 0, block_depth_ = 0;
  HostMemory kept_;
  // A thread's room holds packed weights, then sums, then gathered rows.
  size_t sums_at_ = 0, gathered_at_ = 0, thread_words_ = 0;
};

// Whether a node is a linear or a convolution of one group, with weights that we can read in place.
bool is_plain_product(const Graph& graph, const Node& node);

bool is_pointwise(const Node& node);

// Of a convolution with these shapes, or of a linear as a pointwise one.
Windows windows_of(const Graph& graph, const Node& node, const void* data);

}  // namespace depute::xnnpack
