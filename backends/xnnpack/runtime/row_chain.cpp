#include "row_chain.hpp"

#include <optional>

namespace depute::xnnpack {
namespace {

// Narrower rows would leave vectors empty, and wider ones would not stay in cache.
constexpr size_t kNarrowest = 16, kWidest = 1 << 14, kLongest = 16;
// Of each tensor, in one task.
constexpr size_t kTaskFloats = 1 << 10;

std::optional<RowFunction> function_of(const Graph& graph, const Node& node) {
  using F = RowFunction;
  static const std::map<std::pair<Op, int>, F> kFunctions = {
      {{Op::kBinary, xnn_binary_add}, F::kAdd},
      {{Op::kBinary, xnn_binary_subtract}, F::kSubtract},
      {{Op::kBinary, xnn_binary_multiply}, F::kMultiply},
      {{Op::kBinary, xnn_binary_divide}, F::kDivide},
      {{Op::kUnary, xnn_unary_negate}, F::kNegate},
      {{Op::kUnary, xnn_unary_square}, F::kSquare},
      {{Op::kUnary, xnn_unary_square_root}, F::kRoot},
      {{Op::kUnary, xnn_unary_reciprocal_square_root}, F::kInverseRoot},
      {{Op::kUnary, xnn_unary_clamp}, F::kClamp},
      {{Op::kUnary, xnn_unary_exp}, F::kExp},
      {{Op::kUnary, xnn_unary_sigmoid}, F::kSigmoid},
      {{Op::kUnary, xnn_unary_tanh}, F::kTanh},
      {{Op::kReduce, xnn_reduce_sum}, F::kSum},
      {{Op::kReduce, xnn_reduce_mean}, F::kMean},
  };
  const Shape& shape = graph.output(node).shape;
  const auto fits = [&](ValueId id) {
    const Value& value = graph.values[id];
    const Shape& own = value.shape;
    if (value.type != xnn_datatype_fp32 || count(own) == 0) return false;
    if (!own.empty() && own.back() > kWidest) return false;
    // Other than by broadcasting, only the last dim may differ.
    return node.op == Op::kBinary ||
           (own.size() == shape.size() && std::equal(own.begin(), own.end() - 1, shape.begin()));
  };
  if (shape.empty() || !fits(node.outputs[0]) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), fits)) {
    return std::nullopt;
  }
  const int64_t last = shape.size() - 1;
  const bool along_last = node.first.size() == 1 && (node.first[0] == -1 || node.first[0] == last);
  if (node.op == Op::kSlice || (node.op == Op::kConcat && along_last)) return F::kCopy;
  const auto found = kFunctions.find({node.op, node.function});
  if (found == kFunctions.end() || (node.op == Op::kReduce && !along_last)) return std::nullopt;
  return found->second;
}

Shape leading(const Shape& shape) { return {shape.begin(), shape.end() - 1}; }

}  // namespace

size_t RowChain::length(const Graph& graph, size_t first) {
  const Shape& shape = graph.output(graph.nodes[first]).shape;
  size_t length = 0, widest = 0;
  for (; first + length < graph.nodes.size() && length < kLongest; ++length) {
    const Node& node = graph.nodes[first + length];
    if (!function_of(graph, node) || leading(graph.output(node).shape) != leading(shape)) break;
    widest = std::max(widest, graph.output(node).shape.back());
  }
  return length > 1 && widest >= kNarrowest ? length : 0;
}

RowChain::RowChain(Session& session, const Graph& graph, size_t first, size_t length,
                   const std::vector<size_t>& readers)
    : Step(session, graph, graph.nodes[first]) {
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
    in_room_[id] = room_floats_;
    room_floats_ += round_up(task_rows_ * graph.values[id].shape.back(), 16);
  }
  std::for_each(begin, end, [&](const Node& node) { add_links(node); });
}

RowChain::Operand RowChain::operand(ValueId id, int64_t offset) const {
  const Shape &own = graph_.values[id].shape, &full = graph_.output(node_).shape;
  Operand result = {id, offset, own.empty() ? 1 : int64_t(own.back()), {}};
  if (const auto found = in_room_.find(id); found != in_room_.end()) {
    result.id = kNone, result.offset += found->second;
    result.steps[dims_.size() - 1] = result.width;
    return result;
  }
  int64_t step = result.width;
  for (size_t back = 2, dim = dims_.size(); back <= own.size(); ++back) {
    if (full[full.size() - back] == 1) continue;
    const size_t size = own[own.size() - back];
    result.steps[--dim] = size == 1 ? 0 : step;
    step *= size;
  }
  return result;
}

void RowChain::add_links(const Node& node) {
  const RowFunction function = *function_of(graph_, node);
  const int64_t width = graph_.output(node).shape.back();
  if (node.op == Op::kConcat) {
    int64_t at = 0;
    for (ValueId id : node.inputs) {
      const Operand part = operand(id);
      links_.push_back({function, part, part, operand(node.outputs[0], at), part.width, 0, 0});
      at += part.width;
    }
    return;
  }
  const bool slices = node.op == Op::kSlice;
  const Operand a =
      operand(node.inputs[0], slices ? slice_offsets(node, graph_.input(node).shape).back() : 0);
  links_.push_back({function, a, node.op == Op::kBinary ? operand(node.inputs[1]) : a,
                    operand(node.outputs[0]), node.op == Op::kReduce ? a.width : width, node.low,
                    node.high});
}

void RowChain::run(void* const* data) {
  const size_t tasks = count(dims_) / dims_.back() * tasks_per_line_;
  session_.in_parallel(tasks, [&](size_t task, size_t thread) {
    run_rows(data, task, reinterpret_cast<float*>(session_.room(thread)));
  });
}

void RowChain::run_rows(void* const* data, size_t task, float* room) const {
  const size_t last = dims_.size() - 1;
  int64_t index[XNN_MAX_TENSOR_DIMS];
  index[last] = task % tasks_per_line_ * task_rows_;
  task /= tasks_per_line_;
  for (size_t dim = last; dim-- > 0; task /= dims_[dim]) index[dim] = task % dims_[dim];
  const int64_t rows = std::min<int64_t>(task_rows_, dims_[last] - index[last]);
  const auto place = [&](const Operand& x) {
    if (x.id == kNone) return room + x.offset;
    float* at = static_cast<float*>(data[x.id]) + x.offset;
    for (size_t dim = 0; dim <= last; ++dim) at += index[dim] * x.steps[dim];
    return at;
  };
  const auto work = routines().floats.work_on_rows;
  for (const Link& link : links_) {
    const auto read = [&](const Operand& x) {
      return RowWork::Input{place(x), x.steps[last], x.width < link.width};
    };
    work({link.function, rows, link.width, read(link.a), read(link.b), place(link.out),
          link.out.steps[last], link.low, link.high});
  }
}

}  // namespace depute::xnnpack
