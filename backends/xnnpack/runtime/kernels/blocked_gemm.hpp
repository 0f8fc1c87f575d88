// The cache blocking and threading of a linear layer or a convolution, computed as a GEMM.
//
// In C = A * B, A has a row per pixel or token, and B holds the weights. B is split into blocks of
// kNC columns and KC along K, and A into blocks of about MC rows. Threads divide the rows, or the
// columns if there are few rows. Subclasses supply the packing and the microkernel calls.
//
// Large weights stay in the memory-mapped model file. Each block of them is prefetched during the
// previous block, and packed just before it is used. That adds about 1% to a run, but loading
// copies nothing. Small weights are prepacked once.
#pragma once

#include <utility>

#include "activation.hpp"

namespace depute::xnnpack {

// The addresses of a GEMM's whole tensors. The residual may be null.
struct Operands {
  const void* in;
  void* out;
  const void* residual;
  // The row stride, in elements, of the output and of the residual.
  int64_t out_stride;
};

// The address at which a tensor would start if its element or pixel number `part` were at `memory`.
// This lets a GEMM that indexes whole tensors read or write a small buffer instead.
inline void* tensor_base(char* memory, int64_t part, size_t part_bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) - part * part_bytes);
}

// Splits [0, total) into nearly equal parts at multiples of `unit`, and returns part i's start.
inline int64_t split_point(int64_t total, int64_t unit, int64_t i, int64_t parts) {
  return std::min(total, ceil_div(total, unit) * i / parts * unit);
}

// Whether a node is a linear layer or an ungrouped convolution whose weights need no conversion.
bool is_plain_gemm(const Graph& graph, const Node& node);

// Whether the node has a 1x1 kernel with stride 1 and no padding, as a linear layer does.
bool is_pointwise(const Node& node);

// The geometry of a convolution, or of a linear layer seen as a pointwise convolution.
ConvInput conv_input(const Graph& graph, const Node& node, const void* data);

// The value that a GEMM writes, after a fused add, clamp and activation. For int8 the clamp
// precedes the add.
struct FusedOutput {
  ValueId result = kNone, residual = kNone;
  float low = 0, high = 0;
  Activation activation = {};

  bool is_clamped() const { return low != -INFINITY || high != INFINITY; }
};

class BlockedGemm : public Operator {
 public:
  using Operator::Operator;

  void reshape() override;
  Access access() const override;
  ScratchSize scratch_size() const override;
  void run(void* const* data) override { run_all(operands(data)); }

  // These fuse the node that reads the output, if they can. The next `reshape` undoes the fusion.
  bool fuse_add(const Node& node);
  bool fuse_clamp(const Node& node);
  bool fuse_activation(const Node& node) override;

  Operands operands(void* const* data) const;
  void run_all(const Operands& operands);
  size_t columns() const { return blocking_.columns; }

  // Whether an operator that fuses this GEMM with other layers may call `run_pixels`, which
  // computes `count` rows of C on the calling thread.
  virtual bool runs_by_pixels() const { return blocking_.prepacks; }
  void run_pixels(const Operands& operands, int64_t first, int64_t count, char* scratch);

  // `run_slices` computes C in slices of all rows and up to kNC columns, and needs
  // `runs_by_columns`. Each slice is written `offset` bytes into a thread's scratch, and passed to
  // `consume(slice, first_column, columns)`. Call `split_by_columns_only` first, and again after
  // each `reshape`.
  bool runs_by_columns() const;
  void split_by_columns_only();
  template <class Consume>
  void run_slices(void* const* data, size_t offset, Consume consume) {
    const Operands whole = operands(data);
    pack_shared_a(whole);
    each_task(tasks_.size(), [&](size_t i, size_t thread) {
      const WeightBlock& block = weight_blocks_[tasks_[i].first_block];
      char* slice = session_.scratch(thread) + offset;
      void* out = tensor_base(slice, block.column, graph_.output(node_).element_size());
      run_task({whole.in, out, nullptr, kNC}, tasks_[i], thread);
      consume(slice, block.column, block.columns);
    });
  }

 protected:
  // Sizes along K, and strides, count 32-bit packed groups (one float, or four int8).
  struct Blocking {
    int64_t rows, columns, k_size;
    int64_t mc, kc;
    bool prepacks;
    // The row stride of packed A, or 0 if A is read in place.
    int64_t packed_a_stride = 0;
    // The row stride of a buffer for intermediate sums, or 0 if sums go straight to C.
    int64_t sums_stride = 0;
    // The number of GEMMs that run side by side: 36 for Winograd, and otherwise 1.
    int64_t planes = 1;
    // The rows that a packed panel of B has in addition to its K rows. They hold column sums and
    // scales. For Winograd they are padding between the matrices, to avoid cache conflicts.
    int64_t extra_panel_rows = 1;
  };
  struct WeightBlock {
    int64_t column, columns, k, k_size;
    // The packed size for each of the `planes`, and the block's offset among prepacked weights.
    int64_t packed_size = 0;
    size_t prepacked_offset = 0;
  };
  // One block of A times one block of B.
  struct BlockWork {
    int64_t row, rows;
    const WeightBlock& block;
    // Each is null if that operand is read in place.
    const Group32 *packed_a, *packed_b;
    Group32* sums;
    PrefetchRange prefetch;
  };

  virtual Blocking choose_blocking() = 0;
  // Writes rows of A to scratch: by im2col, by quantization, or by Winograd's input transform.
  virtual void pack_a(const Operands&, int64_t row, int64_t rows, Group32* to) = 0;
  virtual void pack_b(const WeightBlock&, Group32* to) const = 0;
  // The memory that `pack_b` reads, for prefetching.
  virtual PrefetchRange weights_range(const WeightBlock&) const = 0;
  virtual void multiply(const Operands&, const BlockWork&) = 0;

  // Calls `body(task, thread)` in parallel. A thread may reuse its packed A in its later tasks.
  template <class Body>
  void each_task(size_t count, Body body) {
    last_packed_row_.assign(session_.host->threads, -1);
    session_.parallel_for(count, body);
  }
  // Returns whether the thread lacks the block of A that starts at `row`, and marks it as packed.
  bool must_pack_a(size_t thread, int64_t row) {
    return std::exchange(last_packed_row_[thread], row) != row;
  }

  bool packs_in_each_run() const;
  ConvInput input(const void* data) const { return conv_input(graph_, node_, data); }
  template <class T>
  const T* constant(size_t input) const {
    return input < node_.inputs.size() ? static_cast<const T*>(graph_.input(node_, input).data.data)
                                       : nullptr;
  }

  Blocking blocking_ = {};
  FusedOutput output_;

 private:
  struct Task {
    int64_t row, rows;
    size_t first_block, end_block;
  };

  void make_tasks(int64_t row_blocks);
  void split_weights(int64_t column_blocks);
  void add_tasks(int64_t row_blocks, size_t first_block, size_t end_block, size_t blocks_each);
  bool shares_packed_a() const;
  Group32* shared_packed_a() const;
  void pack_shared_a(const Operands&);
  void run_task(const Operands&, const Task&, size_t thread);
  void multiply_blocks(const Operands&, const Task&, const Group32* packed_a, Group32* scratch);

  HostVector<WeightBlock> weight_blocks_;
  HostVector<Task> tasks_;
  // For each thread, the first row of the block of A in its scratch.
  std::vector<int64_t> last_packed_row_;
  // Whether threads divide the columns, and all read the same rows.
  bool by_columns_ = false;
  // The blocking that `weight_blocks_` was made for.
  int64_t column_blocks_ = 0, kc_ = 0;
  HostMemory prepacked_;
  // A thread's scratch holds a packed block of B, then sums, then a packed block of A.
  size_t sums_offset_ = 0, packed_a_offset_ = 0, thread_scratch_ = 0;
};

}  // namespace depute::xnnpack
