#include "blocked.hpp"

#include <algorithm>

namespace depute::xnnpack {
namespace {

// Fewer words are gathered, or packed, in less time than it takes to wake another thread.
constexpr int64_t kSerialGather = 2 << 10, kSerialPack = 64 << 10;

}  // namespace

bool is_plain_product(const Graph& graph, const Node& node) {
  const bool linear = node.op == Op::kFullyConnected && !(node.flags & XNN_FLAG_TRANSPOSE_WEIGHTS);
  if (!linear && !(node.op == Op::kConv && node.window.groups == 1)) return false;
  return graph.packs_weights(node) && count(graph.input(node, 1).shape) > 0 &&
         std::none_of(node.inputs.begin(), node.inputs.end(),
                      [&](ValueId id) { return graph.values[id].stored_as_half; });
}

Windows windows_of(const Graph& graph, const Node& node, const void* data) {
  const Shape &in = graph.input(node).shape, &out = graph.output(node).shape;
  const int64_t channels = in.back();
  if (node.op == Op::kFullyConnected) {
    const int64_t rows = count(in) / channels;
    return {data, channels, {1, rows}, {1, rows}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
  }
  Windows windows = {};
  windows.data = data, windows.channels = channels;
  const Window& w = node.window;
  for (int i = 0; i < 2; ++i) {
    windows.in[i] = in[1 + i], windows.out[i] = out[1 + i];
    windows.kernel[i] = w.kernel[i], windows.stride[i] = w.stride[i];
    windows.dilation[i] = w.dilation[i], windows.before[i] = w.before[i];
  }
  return windows;
}

Windows Blocked::windows(const void* data) const { return windows_of(graph_, node_, data); }

bool is_pointwise(const Node& node) {
  const Window &w = node.window, plain;
  return w.kernel == plain.kernel && w.stride == plain.stride && w.before == plain.before &&
         w.after == plain.after;
}

void Blocked::reshape() {
  outcome_ = {node_.outputs[0], kNone, node_.low, node_.high};
  const Layout& l = layout_ = lay_out();
  const int64_t threads = session_.host->threads;
  // Whoever has some rows reads all the weights, and whoever has some columns reads all the rows.
  const int64_t enough_rows =
      l.keeps_weights ? 4 * kTileRows : std::min<int64_t>(l.block_rows, 192);
  by_columns_ = threads > 1 && l.rows < threads * enough_rows && l.columns >= 2 * kLeastColumns;
  int64_t groups = ceil_div(l.columns, kGroupColumns);
  if (by_columns_) groups = std::min(round_up(groups, threads), ceil_div(l.columns, kLeastColumns));
  if (groups != groups_ || l.block_depth != block_depth_ || l.keeps_weights != bool(kept_)) {
    cut_weights(groups);
  }
  const int64_t blocks = ceil_div(l.rows, l.block_rows);
  share_out(by_columns_ ? std::max(blocks, ceil_div(threads, groups)) : round_up(blocks, threads));

  const size_t most_rows = std::min(l.rows, l.block_rows + kTileRows);
  sums_at_ = packs_in_each_run() ? l.planes * kGroupColumns * (l.block_depth + l.spare_lines) : 0;
  gathered_at_ = sums_at_ + count({most_rows, size_t(l.sums_step)});
  thread_words_ = gathered_at_ + count({most_rows, size_t(l.gathered_step)});
}

bool Blocked::runs_by_columns() const {
  const int64_t threads = session_.host->threads;
  const bool is_even = groups_ % threads == 0 || groups_ >= 4 * threads;
  return is_even && layout_.planes == 1 && outcome_.addend == kNone &&
         (by_columns_ || !layout_.gathered_step);
}

void Blocked::share_whole_columns() {
  by_columns_ = true;
  share_out(1);
}

void Blocked::share_out(int64_t blocks) {
  const int64_t threads = session_.host->threads;
  const size_t per_group = pieces_.size() / groups_;
  tasks_.clear();
  if (by_columns_) {
    for (size_t i = 0; i < pieces_.size(); i += per_group)
      add_tasks(blocks, i, i + per_group, per_group);
    return;
  }
  // Where blocks are few, a thread that has done its own can take groups of another's.
  const bool few = threads > 1 && blocks < 8 * threads && !layout_.keeps_weights;
  add_tasks(blocks, 0, pieces_.size(), few ? per_group : pieces_.size());
}

bool Blocked::packs_in_each_run() const {
  return !layout_.keeps_weights && (layout_.planes > 1 || layout_.rows > kMostDotRows);
}

void Blocked::cut_weights(int64_t groups) {
  const Layout& l = layout_;
  pieces_.clear();
  size_t words = 0;
  for (int64_t i = 0; i < groups; ++i) {
    const int64_t column = cut(l.columns, kLeastColumns, i, groups);
    const int64_t columns = cut(l.columns, kLeastColumns, i + 1, groups) - column;
    for (int64_t k = 0; k < l.depth; k += l.block_depth) {
      const int64_t depth = std::min(l.block_depth, l.depth - k);
      const int64_t size = round_up(columns, kLeastColumns) * (depth + l.spare_lines);
      pieces_.push_back({column, columns, k, depth, size, words});
      words += l.planes * size;
    }
  }
  groups_ = 0;
  kept_.reset();
  if (l.keeps_weights) {
    kept_ = session_.allocate(words * sizeof(Word));
    session_.pool.hints = {};
    session_.pool.hints.serial = int64_t(words) < kSerialPack;
    session_.in_parallel(pieces_.size(), [&](size_t i, size_t) {
      pack(pieces_[i], static_cast<Word*>(kept_.get()) + pieces_[i].kept_at);
    });
    session_.host->discard(session_.host, graph_.input(node_, 1).data);
  }
  groups_ = groups, block_depth_ = l.block_depth;
}

void Blocked::add_tasks(int64_t blocks, size_t first_piece, size_t end_piece, size_t pieces_each) {
  const int64_t unit = layout_.rows >= 8 * kTileRows * blocks ? kTileRows : 1;
  for (int64_t i = 0; i < blocks; ++i) {
    const int64_t row = cut(layout_.rows, unit, i, blocks);
    const int64_t rows = cut(layout_.rows, unit, i + 1, blocks) - row;
    for (size_t at = first_piece; rows && at < end_piece; at += pieces_each) {
      tasks_.push_back({row, rows, at, at + pieces_each});
    }
  }
}

bool Blocked::absorb_addition(const Node& node) {
  Outcome& o = outcome_;
  const xnn_datatype type = graph_.output(node).type;
  const bool can_add = type == xnn_datatype_qint8 || (type == xnn_datatype_fp32 && !o.is_clamped());
  if (node.op != Op::kBinary || node.function != xnn_binary_add || o.addend != kNone || !can_add) {
    return false;
  }
  const ValueId other = node.inputs[node.inputs[0] == o.result];
  const size_t size = count(graph_.output(node).shape);
  if (size != count(graph_.values[other].shape) || size != count(graph_.values[o.result].shape)) {
    return false;
  }
  o.addend = other, o.result = node.outputs[0];
  return true;
}

bool Blocked::absorb_clamp(const Node& node) {
  if (!node.is(xnn_unary_clamp) || outcome_.is_clamped() ||
      graph_.output(node).type != xnn_datatype_fp32) {
    return false;
  }
  outcome_ = {node.outputs[0], outcome_.addend, node.low, node.high};
  return true;
}

Access Blocked::access() const {
  Access access = {{node_.inputs[0]}, {outcome_.result}, {}};
  if (outcome_.addend == kNone) return access;
  access.reads.push_back(outcome_.addend);
  // A step in planes may have to start again.
  if (layout_.planes == 1) access.replaceable = {outcome_.addend};
  return access;
}

Room Blocked::room() const {
  const size_t shared =
      shares_rows() ? count({size_t(layout_.rows), size_t(layout_.gathered_step)}) : 0;
  return {thread_words_ * sizeof(Word), shared * sizeof(Word)};
}

Operands Blocked::operands(void* const* data) const {
  const void* addend = outcome_.addend == kNone ? nullptr : data[outcome_.addend];
  return {data[node_.inputs[0]], data[outcome_.result], addend, layout_.columns};
}

bool Blocked::shares_rows() const {
  const Layout& l = layout_;
  // Windows repeat each pixel, so a thread with many columns gathers them sooner than it could read
  // them from another's cache.
  const bool each_gathers = !is_pointwise(node_) && l.planes == 1 && l.rows <= l.block_rows &&
                            l.columns >= 2 * kGroupColumns * int64_t(session_.host->threads);
  return by_columns_ && l.gathered_step && !each_gathers;
}

Word* Blocked::shared_rows() const {
  return shares_rows() ? reinterpret_cast<Word*>(session_.room(session_.host->threads)) : nullptr;
}

void Blocked::gather_shared(const Operands& operands) {
  const Layout& l = layout_;
  Word* const shared = shared_rows();
  if (!shared) return;
  const int64_t parts = l.rows * l.gathered_step <= kSerialGather ? 1 : session_.host->threads;
  session_.in_parallel(parts, [&](size_t i, size_t) {
    const int64_t row = cut(l.rows, 1, i, parts), end = cut(l.rows, 1, i + 1, parts);
    gather(operands, row, end - row, shared + row * l.gathered_step);
  });
}

void Blocked::run_task(const Operands& operands, const Task& task, size_t thread) {
  Word* const room = reinterpret_cast<Word*>(session_.room(thread));
  const Word* gathered = shared_rows();
  if (gathered) {
    gathered += task.row * layout_.gathered_step;
  } else if (layout_.gathered_step) {
    if (must_gather(thread, task.row)) gather(operands, task.row, task.rows, room + gathered_at_);
    gathered = room + gathered_at_;
  }
  run_pieces(operands, task, gathered, room);
}

void Blocked::run_all(const Operands& operands) {
  gather_shared(operands);
  each_task(tasks_.size(), [&](size_t i, size_t thread) { run_task(operands, tasks_[i], thread); });
}

void Blocked::run_pixels(const Operands& operands, int64_t first, int64_t count, char* room) {
  Word* const words = reinterpret_cast<Word*>(room);
  Word* const gathered = layout_.gathered_step ? words + gathered_at_ : nullptr;
  const int64_t blocks = ceil_div(count, layout_.block_rows * (layout_.gathered_step ? 1 : 3));
  for (int64_t i = 0; i < blocks; ++i) {
    const int64_t row = cut(count, kTileRows, i, blocks),
                  end = cut(count, kTileRows, i + 1, blocks);
    if (gathered) gather(operands, first + row, end - row, gathered);
    run_pieces(operands, {first + row, end - row, 0, pieces_.size()}, gathered, words);
  }
}

void Blocked::run_pieces(const Operands& operands, const Task& task, const Word* gathered,
                         Word* room) {
  const Layout& l = layout_;
  const auto* kept = static_cast<const Word*>(kept_.get());
  for (size_t i = task.first_piece; i < task.end_piece; ++i) {
    const Piece &piece = pieces_[i], &next = pieces_[i + 1 < pieces_.size() ? i + 1 : 0];
    Ahead ahead = {};
    const Word* packed = kept ? kept + piece.kept_at : nullptr;
    if (packs_in_each_run()) {
      pack(piece, room);
      packed = room, ahead = source(next);
    } else if (kept && (by_columns_ || task.row == 0)) {
      ahead = {reinterpret_cast<const char*>(kept + next.kept_at),
               l.planes * round_up(next.columns, kLeastColumns),
               next.depth * int64_t(sizeof(Word))};
    }
    multiply(operands, {task.row, task.rows, piece, gathered, packed, room + sums_at_, ahead});
  }
}

}  // namespace depute::xnnpack
