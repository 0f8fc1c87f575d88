#include "blocked_gemm.hpp"

#include <algorithm>

namespace depute::xnnpack {
namespace {

// An operand with fewer 32-bit words than this is packed on one thread, since that takes less time
// than waking another.
constexpr int64_t kSerialPackA = 2 << 10, kSerialPackB = 64 << 10;

}  // namespace

bool is_plain_gemm(const Graph& graph, const Node& node) {
  const bool linear = node.op == Op::kFullyConnected && !(node.flags & XNN_FLAG_TRANSPOSE_WEIGHTS);
  if (!linear && !(node.op == Op::kConv && node.window.groups == 1)) return false;
  return graph.packs_weights(node) && count(graph.input(node, 1).shape) > 0 &&
         std::none_of(node.inputs.begin(), node.inputs.end(),
                      [&](ValueId id) { return graph.values[id].stored_as_fp16; });
}

ConvInput conv_input(const Graph& graph, const Node& node, const void* data) {
  const Shape &in = graph.input(node).shape, &out = graph.output(node).shape;
  const int64_t channels = in.back();
  if (node.op == Op::kFullyConnected) {
    const int64_t rows = count(in) / channels;
    return {data, channels, {1, rows}, {1, rows}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
  }
  ConvInput result = {};
  result.data = data, result.channels = channels;
  const Window& w = node.window;
  for (int i = 0; i < 2; ++i) {
    result.in[i] = in[1 + i], result.out[i] = out[1 + i];
    result.kernel[i] = w.kernel[i], result.stride[i] = w.stride[i];
    result.dilation[i] = w.dilation[i], result.pad_before[i] = w.pad_before[i];
  }
  return result;
}

bool is_pointwise(const Node& node) {
  const Window &w = node.window, plain;
  return w.kernel == plain.kernel && w.stride == plain.stride && w.pad_before == plain.pad_before &&
         w.pad_after == plain.pad_after;
}

void BlockedGemm::reshape() {
  output_ = {node_.outputs[0], kNone, node_.low, node_.high};
  const Blocking& b = blocking_ = choose_blocking();
  const int64_t threads = session_.host->threads;
  // Dividing the rows makes every thread read all weights, so each thread needs enough rows.
  const int64_t enough_rows = b.prepacks ? 4 * kMR : std::min<int64_t>(b.mc, 192);
  by_columns_ = threads > 1 && b.rows < threads * enough_rows && b.columns >= 2 * kColumnUnit;
  int64_t column_blocks = ceil_div(b.columns, kNC);
  if (by_columns_)
    column_blocks = std::min(round_up(column_blocks, threads), ceil_div(b.columns, kColumnUnit));
  if (column_blocks != column_blocks_ || b.kc != kc_ || b.prepacks != bool(prepacked_)) {
    split_weights(column_blocks);
  }
  const int64_t row_blocks = ceil_div(b.rows, b.mc);
  make_tasks(by_columns_ ? std::max(row_blocks, ceil_div(threads, column_blocks))
                         : round_up(row_blocks, threads));

  const size_t max_rows = std::min(b.rows, b.mc + kMR);
  sums_offset_ = packs_in_each_run() ? b.planes * kNC * (b.kc + b.extra_panel_rows) : 0;
  packed_a_offset_ = sums_offset_ + count({max_rows, size_t(b.sums_stride)});
  thread_scratch_ = packed_a_offset_ + count({max_rows, size_t(b.packed_a_stride)});
}

bool BlockedGemm::runs_by_columns() const {
  const int64_t threads = session_.host->threads;
  const bool is_even = column_blocks_ % threads == 0 || column_blocks_ >= 4 * threads;
  return is_even && blocking_.planes == 1 && output_.residual == kNone &&
         (by_columns_ || !blocking_.packed_a_stride);
}

void BlockedGemm::split_by_columns_only() {
  by_columns_ = true;
  make_tasks(1);
}

void BlockedGemm::make_tasks(int64_t row_blocks) {
  const int64_t threads = session_.host->threads;
  const size_t k_blocks = weight_blocks_.size() / column_blocks_;
  tasks_.clear();
  if (by_columns_) {
    for (size_t i = 0; i < weight_blocks_.size(); i += k_blocks)
      add_tasks(row_blocks, i, i + k_blocks, k_blocks);
    return;
  }
  // With few row blocks, make a task per column block, so that an idle thread can steal work.
  const bool few = threads > 1 && row_blocks < 8 * threads && !blocking_.prepacks;
  add_tasks(row_blocks, 0, weight_blocks_.size(), few ? k_blocks : weight_blocks_.size());
}

bool BlockedGemm::packs_in_each_run() const {
  return !blocking_.prepacks && (blocking_.planes > 1 || blocking_.rows > kMaxGemvRows);
}

void BlockedGemm::split_weights(int64_t column_blocks) {
  const Blocking& b = blocking_;
  weight_blocks_.clear();
  size_t total = 0;
  for (int64_t i = 0; i < column_blocks; ++i) {
    const int64_t column = split_point(b.columns, kColumnUnit, i, column_blocks);
    const int64_t columns = split_point(b.columns, kColumnUnit, i + 1, column_blocks) - column;
    for (int64_t k = 0; k < b.k_size; k += b.kc) {
      const int64_t k_size = std::min(b.kc, b.k_size - k);
      const int64_t size = round_up(columns, kColumnUnit) * (k_size + b.extra_panel_rows);
      weight_blocks_.push_back({column, columns, k, k_size, size, total});
      total += b.planes * size;
    }
  }
  column_blocks_ = 0;
  prepacked_.reset();
  if (b.prepacks) {
    prepacked_ = session_.allocate(total * sizeof(Group32));
    session_.pool.hints = {};
    session_.pool.hints.serial = int64_t(total) < kSerialPackB;
    session_.parallel_for(weight_blocks_.size(), [&](size_t i, size_t) {
      pack_b(weight_blocks_[i],
             static_cast<Group32*>(prepacked_.get()) + weight_blocks_[i].prepacked_offset);
    });
    session_.host->discard(session_.host, graph_.input(node_, 1).data);
  }
  column_blocks_ = column_blocks, kc_ = b.kc;
}

void BlockedGemm::add_tasks(int64_t row_blocks, size_t first_block, size_t end_block,
                            size_t blocks_each) {
  const int64_t unit = blocking_.rows >= 8 * kMR * row_blocks ? kMR : 1;
  for (int64_t i = 0; i < row_blocks; ++i) {
    const int64_t row = split_point(blocking_.rows, unit, i, row_blocks);
    const int64_t rows = split_point(blocking_.rows, unit, i + 1, row_blocks) - row;
    for (size_t at = first_block; rows && at < end_block; at += blocks_each) {
      tasks_.push_back({row, rows, at, at + blocks_each});
    }
  }
}

bool BlockedGemm::fuse_add(const Node& node) {
  FusedOutput& o = output_;
  const xnn_datatype type = graph_.output(node).type;
  const bool can_add = type == xnn_datatype_qint8 || (type == xnn_datatype_fp32 && !o.is_clamped());
  if (node.op != Op::kBinary || node.function != xnn_binary_add || o.residual != kNone ||
      !can_add) {
    return false;
  }
  const ValueId other = node.inputs[node.inputs[0] == o.result];
  const size_t size = count(graph_.output(node).shape);
  if (size != count(graph_.values[other].shape) || size != count(graph_.values[o.result].shape)) {
    return false;
  }
  o.residual = other, o.result = node.outputs[0];
  return true;
}

bool BlockedGemm::fuse_clamp(const Node& node) {
  if (!node.is(xnn_unary_clamp) || output_.is_clamped() ||
      graph_.output(node).type != xnn_datatype_fp32) {
    return false;
  }
  output_ = {node.outputs[0], output_.residual, node.low, node.high};
  return true;
}

bool BlockedGemm::fuse_activation(const Node& node) {
  output_.activation = activation_of(graph_, node);
  if (output_.activation.apply) output_.result = node.outputs[0];
  return output_.activation.apply;
}

Access BlockedGemm::access() const {
  Access access = {{node_.inputs[0]}, {output_.result}, {}};
  if (output_.residual == kNone) return access;
  access.reads.push_back(output_.residual);
  // Winograd (planes > 1) may rerun the layer as a direct GEMM, so the residual must survive.
  if (blocking_.planes == 1) access.overwritable = {output_.residual};
  return access;
}

ScratchSize BlockedGemm::scratch_size() const {
  const size_t shared =
      shares_packed_a() ? count({size_t(blocking_.rows), size_t(blocking_.packed_a_stride)}) : 0;
  return {thread_scratch_ * sizeof(Group32), shared * sizeof(Group32)};
}

Operands BlockedGemm::operands(void* const* data) const {
  const void* residual = output_.residual == kNone ? nullptr : data[output_.residual];
  return {data[node_.inputs[0]], data[output_.result], residual, blocking_.columns};
}

bool BlockedGemm::shares_packed_a() const {
  const Blocking& b = blocking_;
  // im2col repeats each pixel, so a thread with many columns is faster doing its own im2col than
  // reading the result from another core's cache.
  const bool each_thread_packs = !is_pointwise(node_) && b.planes == 1 && b.rows <= b.mc &&
                                 b.columns >= 2 * kNC * int64_t(session_.host->threads);
  return by_columns_ && b.packed_a_stride && !each_thread_packs;
}

Group32* BlockedGemm::shared_packed_a() const {
  return shares_packed_a() ? reinterpret_cast<Group32*>(session_.shared_scratch()) : nullptr;
}

void BlockedGemm::pack_shared_a(const Operands& operands) {
  const Blocking& b = blocking_;
  Group32* const shared = shared_packed_a();
  if (!shared) return;
  const int64_t parts = b.rows * b.packed_a_stride <= kSerialPackA ? 1 : session_.host->threads;
  session_.parallel_for(parts, [&](size_t i, size_t) {
    const int64_t row = split_point(b.rows, 1, i, parts),
                  end = split_point(b.rows, 1, i + 1, parts);
    pack_a(operands, row, end - row, shared + row * b.packed_a_stride);
  });
}

void BlockedGemm::run_task(const Operands& operands, const Task& task, size_t thread) {
  Group32* const scratch = reinterpret_cast<Group32*>(session_.scratch(thread));
  const Group32* packed_a = shared_packed_a();
  if (packed_a) {
    packed_a += task.row * blocking_.packed_a_stride;
  } else if (blocking_.packed_a_stride) {
    if (must_pack_a(thread, task.row))
      pack_a(operands, task.row, task.rows, scratch + packed_a_offset_);
    packed_a = scratch + packed_a_offset_;
  }
  multiply_blocks(operands, task, packed_a, scratch);
}

void BlockedGemm::run_all(const Operands& operands) {
  pack_shared_a(operands);
  each_task(tasks_.size(), [&](size_t i, size_t thread) { run_task(operands, tasks_[i], thread); });
}

void BlockedGemm::run_pixels(const Operands& operands, int64_t first, int64_t count,
                             char* scratch) {
  Group32* const groups = reinterpret_cast<Group32*>(scratch);
  Group32* const packed_a = blocking_.packed_a_stride ? groups + packed_a_offset_ : nullptr;
  const int64_t row_blocks = ceil_div(count, blocking_.mc * (blocking_.packed_a_stride ? 1 : 3));
  for (int64_t i = 0; i < row_blocks; ++i) {
    const int64_t row = split_point(count, kMR, i, row_blocks),
                  end = split_point(count, kMR, i + 1, row_blocks);
    if (packed_a) pack_a(operands, first + row, end - row, packed_a);
    multiply_blocks(operands, {first + row, end - row, 0, weight_blocks_.size()}, packed_a, groups);
  }
}

void BlockedGemm::multiply_blocks(const Operands& operands, const Task& task,
                                  const Group32* packed_a, Group32* scratch) {
  const Blocking& b = blocking_;
  const auto* prepacked = static_cast<const Group32*>(prepacked_.get());
  for (size_t i = task.first_block; i < task.end_block; ++i) {
    const WeightBlock &block = weight_blocks_[i],
                      &next = weight_blocks_[i + 1 < weight_blocks_.size() ? i + 1 : 0];
    PrefetchRange prefetch = {};
    const Group32* packed_b = prepacked ? prepacked + block.prepacked_offset : nullptr;
    if (packs_in_each_run()) {
      pack_b(block, scratch);
      packed_b = scratch, prefetch = weights_range(next);
    } else if (prepacked && (by_columns_ || task.row == 0)) {
      prefetch = {reinterpret_cast<const char*>(prepacked + next.prepacked_offset),
                  b.planes * round_up(next.columns, kColumnUnit),
                  next.k_size * int64_t(sizeof(Group32))};
    }
    multiply(operands,
             {task.row, task.rows, block, packed_a, packed_b, scratch + sums_offset_, prefetch});
  }
}

}  // namespace depute::xnnpack
