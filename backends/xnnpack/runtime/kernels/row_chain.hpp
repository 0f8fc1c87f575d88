// Fuses consecutive fp32 nodes that work along the last dim, and runs them on a few rows at a time.
//
// This covers norms, activations and rotary embeddings that a model writes as many small ops. The
// intermediate values stay in L1, and the threads synchronize once for the whole chain.
#pragma once

#include <map>
#include <optional>

#include "activation.hpp"

namespace depute::xnnpack {

class RowChain final : public Operator {
 public:
  // The number of nodes from `first` on that form a chain, or 0 if fusing them would not pay off.
  static size_t length(const Graph& graph, size_t first) {
    const Shape& shape = graph.output(graph.nodes[first]).shape;
    size_t length = 0, widest = 0;
    for (; first + length < graph.nodes.size() && length < kMaxLength; ++length) {
      const Node& node = graph.nodes[first + length];
      if (!function_of(graph, node) || leading(graph.output(node).shape) != leading(shape)) break;
      widest = std::max(widest, graph.output(node).shape.back());
    }
    return length > 1 && widest >= kMinWidth ? length : 0;
  }

  // `readers[id]` is the number of times that the graph's nodes read the value `id`.
  RowChain(Session& session, const Graph& graph, size_t first, size_t length,
           const std::vector<size_t>& readers)
      : Operator(session, graph, graph.nodes[first]) {
    const Node *begin = &graph.nodes[first], *end = begin + length;
    for (size_t size : leading(graph.output(node_).shape)) {
      if (size != 1) dims_.push_back(size);
    }
    if (dims_.empty()) dims_ = {1};
    std::map<ValueId, size_t> inner_readers;
    size_t widest = 1;
    for (const Node* node = begin; node != end; ++node) {
      for (ValueId id : node->inputs) {
        const auto inner = inner_readers.find(id);
        inner == inner_readers.end() ? access_.reads.push_back(id) : void(++inner->second);
      }
      inner_readers[node->outputs[0]] = 0;
      widest = std::max(widest, graph.output(*node).shape.back());
    }
    task_rows_ = std::min(dims_.back(), kTaskFloats / widest + 1);
    tasks_per_line_ = ceil_div(dims_.back(), task_rows_);
    for (const auto& [id, inside] : inner_readers) {
      if (inside < readers[id] || graph.values[id].is_output || id == end[-1].outputs[0]) {
        access_.writes.push_back(id);
        continue;
      }
      scratch_offsets_[id] = scratch_floats_;
      scratch_floats_ += round_up(task_rows_ * graph.values[id].shape.back(), 16);
    }
    std::for_each(begin, end, [&](const Node& node) { add_calls(node); });
  }

  Access access() const override { return access_; }
  ScratchSize scratch_size() const override { return {scratch_floats_ * sizeof(float)}; }

  void run(void* const* data) override {
    const size_t tasks = count(dims_) / dims_.back() * tasks_per_line_;
    session_.parallel_for(tasks, [&](size_t task, size_t thread) {
      run_rows(data, task, reinterpret_cast<float*>(session_.scratch(thread)));
    });
  }

 private:
  // Rows below kMinWidth would leave vector lanes empty, and rows above kMaxWidth would not stay in
  // cache. kMaxLength is the most nodes in a chain.
  static constexpr size_t kMinWidth = 16, kMaxWidth = 1 << 14, kMaxLength = 16;
  // About how many floats of each tensor one task covers.
  static constexpr size_t kTaskFloats = 1 << 10;

  struct Operand {
    // kNone if the operand is in the thread's scratch.
    ValueId id;
    int64_t offset, width;
    // The stride of each of `dims_`, or 0 where the operand is broadcast.
    std::array<int64_t, XNN_MAX_TENSOR_DIMS - 1> strides;
  };
  struct Call {
    RowFunction function;
    Operand a, b, out;
    int64_t width;
    float low = 0, high = 0, scalar = 0;
  };

  // Returns nothing for a node that cannot be part of a chain.
  static std::optional<RowFunction> function_of(const Graph& graph, const Node& node) {
    const Shape& shape = graph.output(node).shape;
    const auto fits = [&](ValueId id) {
      const Value& value = graph.values[id];
      const Shape& dims = value.shape;
      if (value.type != xnn_datatype_fp32 || count(dims) == 0) return false;
      if (!dims.empty() && dims.back() > kMaxWidth) return false;
      // Binary ops may broadcast. For other ops, only the last dim may differ from the output's.
      return node.op == Op::kBinary || (dims.size() == shape.size() &&
                                        std::equal(dims.begin(), dims.end() - 1, shape.begin()));
    };
    if (shape.empty() || !fits(node.outputs[0]) ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), fits)) {
      return std::nullopt;
    }
    const int64_t last = shape.size() - 1;
    const bool along_last =
        node.first.size() == 1 && (node.first[0] == -1 || node.first[0] == last);
    if (node.op == Op::kSlice || (node.op == Op::kConcat && along_last)) return RowFunction::kCopy;
    return node.op == Op::kReduce && !along_last ? std::nullopt : row_function(node);
  }

  static Shape leading(const Shape& shape) { return {shape.begin(), shape.end() - 1}; }

  Operand operand(ValueId id, int64_t offset = 0) const {
    const Shape &dims = graph_.values[id].shape, &full = graph_.output(node_).shape;
    Operand result = {id, offset, dims.empty() ? 1 : int64_t(dims.back()), {}};
    if (const auto found = scratch_offsets_.find(id); found != scratch_offsets_.end()) {
      result.id = kNone, result.offset += found->second;
      result.strides[dims_.size() - 1] = result.width;
      return result;
    }
    int64_t stride = result.width;
    for (size_t back = 2, dim = dims_.size(); back <= dims.size(); ++back) {
      if (full[full.size() - back] == 1) continue;
      const size_t size = dims[dims.size() - back];
      result.strides[--dim] = size == 1 ? 0 : stride;
      stride *= size;
    }
    return result;
  }

  void add_calls(const Node& node) {
    const RowFunction function = *function_of(graph_, node);
    const int64_t width = graph_.output(node).shape.back();
    if (node.op == Op::kConcat) {
      int64_t at = 0;
      for (ValueId id : node.inputs) {
        const Operand part = operand(id);
        calls_.push_back({function, part, part, operand(node.outputs[0], at), part.width});
        at += part.width;
      }
      return;
    }
    const bool slices = node.op == Op::kSlice;
    const Operand a =
        operand(node.inputs[0], slices ? slice_offsets(node, graph_.input(node).shape).back() : 0);
    calls_.push_back({function, a, node.op == Op::kBinary ? operand(node.inputs[1]) : a,
                      operand(node.outputs[0]), node.op == Op::kReduce ? a.width : width, node.low,
                      node.high, node.scalar});
  }

  void run_rows(void* const* data, size_t task, float* scratch) const {
    const size_t last = dims_.size() - 1;
    int64_t index[XNN_MAX_TENSOR_DIMS];
    index[last] = task % tasks_per_line_ * task_rows_;
    task /= tasks_per_line_;
    for (size_t dim = last; dim-- > 0; task /= dims_[dim]) index[dim] = task % dims_[dim];
    const int64_t rows = std::min<int64_t>(task_rows_, dims_[last] - index[last]);
    const auto address = [&](const Operand& x) {
      if (x.id == kNone) return scratch + x.offset;
      float* at = static_cast<float*>(data[x.id]) + x.offset;
      for (size_t dim = 0; dim <= last; ++dim) at += index[dim] * x.strides[dim];
      return at;
    };
    const auto rowwise = microkernels().f32.rowwise;
    for (const Call& call : calls_) {
      const auto read = [&](const Operand& x) {
        return RowwiseOp::Input{address(x), x.strides[last], x.width < call.width};
      };
      rowwise({call.function, rows, call.width, read(call.a), read(call.b), address(call.out),
               call.out.strides[last], call.low, call.high, call.scalar});
    }
  }

  // The output's dims, without the last dim and any of size 1. One task covers up to `task_rows_`
  // consecutive indices of `dims_.back()`.
  Shape dims_;
  int64_t task_rows_ = 1, tasks_per_line_ = 1;
  std::map<ValueId, int64_t> scratch_offsets_;
  size_t scratch_floats_ = 0;
  std::vector<Call> calls_;
  Access access_;
};

}  // namespace depute::xnnpack
