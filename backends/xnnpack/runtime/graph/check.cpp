// Validates the order, data types and flags of a graph's nodes. XNNPACK treats some unsupported
// combinations of types as unreachable code, so they must be refused before it sees them.
#include <algorithm>

#include "graph.hpp"

namespace depute::xnnpack {
namespace {

bool is_activation(xnn_datatype type) {
  return type == xnn_datatype_fp32 || type == xnn_datatype_qint8 || type == xnn_datatype_quint8;
}

bool weights_fit(const Graph& graph, const Node& node) {
  const xnn_datatype input = graph.input(node).type, filter = graph.input(node, 1).type;
  const auto bias_is = [&](xnn_datatype type) {
    return node.inputs.size() < 3 || graph.input(node, 2).type == type;
  };
  const bool linear = node.op == Op::kFullyConnected;
  if (input != graph.output(node).type) return false;
  if (input == xnn_datatype_fp32 && filter == input && !node.dynamic_dims) {
    return bias_is(input) && (linear || node.op == Op::kBatchMatmul || graph.packs_weights(node));
  }
  if (!graph.packs_weights(node)) return false;
  if (input == xnn_datatype_fp32) {
    const bool four_bit =
        filter == xnn_datatype_qcint4 || (filter == xnn_datatype_qbint4 && node.dynamic_dims > 0);
    // Only our own kernel runs 5-bit weights, so the node must meet that kernel's requirements.
    const Value& weights = graph.input(node, 1);
    if (weights.has_fifth_bit &&
        (node.dynamic_dims != 1 || weights.quantization.block_size % 32 ||
         (node.inputs.size() > 2 && graph.input(node, 2).stored_as_fp16))) {
      return false;
    }
    if (four_bit) return linear && !(node.flags & XNN_FLAG_TRANSPOSE_WEIGHTS) && bias_is(input);
    return filter == xnn_datatype_qcint8 && bias_is(input) &&
           (linear || (node.dynamic_dims && node.op != Op::kDepthwiseConv));
  }
  if (node.dynamic_dims || node.op == Op::kBatchMatmul || !is_activation(input)) return false;
  if (filter == input) return bias_is(xnn_datatype_qint32);
  return input == xnn_datatype_qint8 && filter == xnn_datatype_qcint8 &&
         bias_is(xnn_datatype_qcint32);
}

bool types_fit(const Graph& graph, const Node& node) {
  const Value& output = graph.output(node);
  const auto all_inputs = [&](auto test) {
    return std::all_of(node.inputs.begin(), node.inputs.end(),
                       [&](ValueId id) { return test(graph.values[id]); });
  };
  const bool same = all_inputs([&](const Value& input) { return input.type == output.type; });
  if (has_weights(node.op) || node.op == Op::kBatchMatmul) return weights_fit(graph, node);
  if (node.is(xnn_unary_convert)) {
    const auto converts = [](const Value& value) {
      return is_activation(value.type) || value.type == xnn_datatype_fp16;
    };
    return converts(output) && all_inputs(converts);
  }
  if (node.is_own_function()) return same && output.type == xnn_datatype_fp32;
  switch (node.op) {
    case Op::kArgMaxPool: {
      // ExecuTorch labels the indices as fp32.
      const xnn_datatype indices = graph.values[node.outputs[1]].type;
      if (indices != xnn_datatype_int32 && indices != xnn_datatype_fp32) return false;
      [[fallthrough]];
    }
    case Op::kSoftmax:
    case Op::kGroupNorm:
    case Op::kAttention:
    case Op::kAveragePool:
      return same && output.type == xnn_datatype_fp32;
    case Op::kUnary:
    case Op::kBinary:
    case Op::kReduce:
      return same && is_activation(output.type);
    default:
      return same && is_activation(output.type) && all_inputs([&](const Value& input) {
               return input.quantization.scale == output.quantization.scale &&
                      input.quantization.zero_point == output.quantization.zero_point;
             });
  }
}

uint32_t known_flags(Op op) {
  switch (op) {
    case Op::kFullyConnected:
    case Op::kBatchMatmul:
      return XNN_FLAG_TRANSPOSE_WEIGHTS;
    case Op::kResize:
      return XNN_FLAG_ALIGN_CORNERS;
    case Op::kReduce:
    case Op::kAveragePool:
    case Op::kMaxPool:
      return XNN_FLAG_KEEP_DIMS;
    default:
      return 0;
  }
}

}  // namespace

void check_order(const Graph& graph) {
  std::vector<bool> ready;
  for (const Value& value : graph.values) ready.push_back(value.is_input || value.is_constant());
  for (const Node& node : graph.nodes) {
    for (ValueId id : node.inputs) require(ready[id], node.name, " reads a value not yet written");
    for (ValueId id : node.outputs) {
      require(!ready[id], node.name, " overwrites a value");
      ready[id] = true;
    }
  }
  for (size_t id = 0; id < ready.size(); ++id) {
    require(ready[id] || !graph.values[id].is_output, "an output is never written");
  }
}

void check_supported(const Graph& graph, const Node& node) {
  if (!types_fit(graph, node)) {
    std::vector<int> types;
    for (ValueId id : node.inputs) types.push_back(graph.values[id].type);
    fail(DEPUTE_UNSUPPORTED, node.name, " cannot take these inputs, of XNNPACK's types ", types,
         ", to type ", int(graph.output(node).type));
  }
  if (node.flags & ~known_flags(node.op)) {
    fail(DEPUTE_UNSUPPORTED, node.name, " has the unsupported flags ", node.flags);
  }
}

}  // namespace depute::xnnpack
