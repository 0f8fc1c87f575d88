// The passes that make a normalized graph faster.
#include <algorithm>

#include "graph.hpp"

namespace depute::xnnpack {
namespace {

// Calls `merge(producer, reader)` for each node whose result is read exactly once. `merge` returns
// true if it has made the reader do the work of both, and the producer is then removed.
template <class Merge>
void merge_into_readers(Graph& graph, Merge merge) {
  const std::vector<size_t> readers = graph.reader_counts();
  std::vector<Node*> producers(graph.values.size());
  for (Node& node : graph.nodes) {
    for (const ValueId id : std::vector(node.inputs)) {
      Node* producer = producers[id];
      if (!producer || readers[id] != 1 || graph.values[id].is_output) continue;
      if (merge(*producer, node)) producer->outputs.clear();
    }
    producers[node.outputs[0]] = &node;
  }
  const auto is_merged = [](const Node& node) { return node.outputs.empty(); };
  graph.nodes.erase(std::remove_if(graph.nodes.begin(), graph.nodes.end(), is_merged),
                    graph.nodes.end());
}

// Whether a node can run in fp16 if its inputs are already fp16. Long sums and exp cannot.
bool suits_fp16(const Node& node) {
  switch (node.op) {
    case Op::kUnary:
      return node.is(xnn_unary_clamp) || node.is(xnn_unary_hardswish) ||
             node.is(xnn_unary_sigmoid) || node.is(xnn_unary_leaky_relu);
    case Op::kBinary:
      return node.function == xnn_binary_add || node.function == xnn_binary_multiply;
    case Op::kMaxPool:
    case Op::kTranspose:
    case Op::kSlice:
    case Op::kConcat:
    case Op::kReshape:
      return true;
    default:
      return false;
  }
}

}  // namespace

void fuse_silu(Graph& graph) {
  merge_into_readers(graph, [&](const Node& sigmoid, Node& product) {
    const ValueId x = sigmoid.inputs[0];
    if (!sigmoid.is(xnn_unary_sigmoid) || graph.values[x].type != xnn_datatype_fp32 ||
        product.op != Op::kBinary || product.function != xnn_binary_multiply ||
        (product.inputs[0] != x && product.inputs[1] != x)) {
      return false;
    }
    product.name = "Silu", product.op = Op::kUnary, product.function = kSilu, product.inputs = {x};
    return true;
  });
}

void fold_padding(Graph& graph) {
  merge_into_readers(graph, [](const Node& pad, Node& conv) {
    const std::vector<int64_t>&before = pad.first, &after = pad.second;
    if (pad.op != Op::kPad || (conv.op != Op::kConv && conv.op != Op::kDepthwiseConv) ||
        conv.inputs[0] != pad.outputs[0] || conv.dynamic_dims || pad.scalar != 0 ||
        before.size() != 4 || after.size() != 4 || before[0] || after[0] || before[3] || after[3]) {
      return false;
    }
    Window w = conv.window;
    for (int i = 0; i < 2; ++i) {
      // With more padding than this, an empty input would be valid before the merge but not after.
      const int64_t total = before[1 + i] + after[1 + i] + w.pad_before[i] + w.pad_after[i];
      if (total > UINT16_MAX || uint64_t(total) > uint64_t{w.dilation[i]} * (w.kernel[i] - 1)) {
        return false;
      }
      w.pad_before[i] += before[1 + i], w.pad_after[i] += after[1 + i];
    }
    conv.window = w, conv.inputs[0] = pad.inputs[0];
    return true;
  });
}

void compute_in_fp16(Graph& graph) {
  // For each value: the id of its fp16 copy, and whether its fp32 form has yet to be computed.
  std::vector<ValueId> half(graph.values.size(), kNone);
  std::vector<bool> only_half(graph.values.size());
  std::vector<Node> nodes;
  for (Node node : graph.nodes) {
    const auto convert = [&](ValueId from, ValueId to) {
      nodes.push_back(unary_node("Convert", xnn_unary_convert, from, to, node.handle));
    };
    const auto widen = [&](ValueId id) {
      if (only_half[id]) convert(half[id], id);
      only_half[id] = false;
    };
    const bool is_layer = has_weights(node.op) && graph.packs_weights(node) &&
                          graph.input(node, 1).type == xnn_datatype_fp32;
    const bool follows = suits_fp16(node) && std::all_of(node.inputs.begin(), node.inputs.end(),
                                                         [&](ValueId id) { return only_half[id]; });
    if (!is_layer && !follows) {
      std::for_each(node.inputs.begin(), node.inputs.end(), widen);
      nodes.push_back(node);
      continue;
    }
    for (size_t i = 0; i < (is_layer ? 1 : node.inputs.size()); ++i) {
      const ValueId id = node.inputs[i];
      if (half[id] == kNone) convert(id, half[id] = add_temporary(graph, id, xnn_datatype_fp16));
      node.inputs[i] = half[id];
    }
    const ValueId result = node.outputs[0];
    node.outputs[0] = half[result] = add_temporary(graph, result, xnn_datatype_fp16);
    only_half[result] = true;
    nodes.push_back(node);
    if (graph.values[result].is_output) widen(result);
  }
  graph.nodes = std::move(nodes);
}

}  // namespace depute::xnnpack
