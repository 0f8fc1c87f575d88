#include <algorithm>
#include <cstring>

#include "graph.hpp"

namespace depute::xnnpack {
namespace {

bool has_weights(Op op) {
  return op == Op::kFullyConnected || op == Op::kConv || op == Op::kDepthwiseConv ||
         op == Op::kTransposedConv;
}

bool is_activation(xnn_datatype type) {
  return type == xnn_datatype_fp32 || type == xnn_datatype_qint8 || type == xnn_datatype_quint8;
}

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

// XNNPACK keeps the parameters of dynamic quantization to itself, so each user quantizes.
void fold_dynamic_quantization(Graph& graph) {
  std::vector<ValueId> source(graph.values.size(), kNone);
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    if (node.is(xnn_unary_convert) && graph.output(node).type == xnn_datatype_qdint8) {
      require(!graph.output(node).is_output, "an output is dynamically quantized");
      source[node.outputs[0]] = node.inputs[0];
      continue;
    }
    if (has_weights(node.op) || node.op == Op::kBatchMatmul) {
      node.dynamic_dims = graph.input(node).quantization.dynamic_dims;
      if (source[node.inputs[0]] != kNone) node.inputs[0] = source[node.inputs[0]];
    }
    kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
}

Node unary_node(const char* name, xnn_unary_operator function, ValueId input, ValueId output,
                uint32_t handle) {
  Node node;
  node.name = name;
  node.op = Op::kUnary;
  node.function = function;
  node.inputs = {input};
  node.outputs = {output};
  node.handle = handle;
  return node;
}

ValueId add_temporary(Graph& graph, ValueId like, xnn_datatype type) {
  Value value;
  value.type = type;
  value.declared_count = graph.values[like].declared_count;
  value.quantization = graph.values[like].quantization;
  graph.values.push_back(std::move(value));
  return graph.values.size() - 1;
}

// Few CPUs have fp16 arithmetic, and XNNPACK's sums in fp16 where PyTorch sums in fp32.
void widen_halves(Graph& graph) {
  for (Value& value : graph.values) {
    if (value.type != xnn_datatype_fp16 || !value.is_constant()) continue;
    value.type = xnn_datatype_fp32;
    value.stored_as_half = true;
  }
  const auto is_half = [&](ValueId id) { return graph.values[id].type == xnn_datatype_fp16; };
  std::vector<ValueId> wide(graph.values.size(), kNone);
  std::vector<Node> nodes;
  for (Node node : graph.nodes) {
    const bool converts = node.is(xnn_unary_convert);
    const bool rounds = converts && graph.input(node).type == xnn_datatype_fp32;
    const bool widens = converts && graph.output(node).type == xnn_datatype_fp32;
    for (ValueId& id : node.inputs) {
      if (!is_half(id) || (widens && wide[id] == kNone)) continue;
      if (wide[id] == kNone) {
        wide[id] = add_temporary(graph, id, xnn_datatype_fp32);
        nodes.push_back(unary_node("Convert", xnn_unary_convert, id, wide[id], node.handle));
      }
      id = wide[id];
    }
    const ValueId result = node.outputs[0];
    const bool replaced = is_half(result) && !rounds;
    if (replaced) node.outputs[0] = wide[result] = add_temporary(graph, result, xnn_datatype_fp32);
    if (converts && graph.input(node).type == xnn_datatype_fp32 &&
        graph.output(node).type == xnn_datatype_fp32) {
      node.op = Op::kCopy;
    }
    nodes.push_back(node);
    if (replaced && graph.values[result].is_output) {
      nodes.push_back(unary_node("Convert", xnn_unary_convert, wide[result], result, node.handle));
    }
  }
  graph.nodes = std::move(nodes);
}

void split_clamps(Graph& graph) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const bool fuses = has_weights(node.op) || node.op == Op::kAveragePool ||
                       node.op == Op::kMaxPool || node.is(xnn_unary_clamp);
    if (fuses || !node.is_clamped()) {
      nodes.push_back(std::move(node));
      continue;
    }
    const ValueId result = node.outputs[0];
    node.outputs[0] = add_temporary(graph, result, graph.values[result].type);
    Node clamp = unary_node("Clamp", xnn_unary_clamp, node.outputs[0], result, node.handle);
    std::swap(clamp.low, node.low);
    std::swap(clamp.high, node.high);
    nodes.push_back(std::move(node));
    nodes.push_back(std::move(clamp));
  }
  graph.nodes = std::move(nodes);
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
    if (four_bit) return linear && !(node.flags & XNN_FLAG_TRANSPOSE_WEIGHTS) && bias_is(input);
    return filter == xnn_datatype_qcint8 && bias_is(input) &&
           (linear || (node.dynamic_dims && node.op != Op::kDepthwiseConv));
  }
  if (node.dynamic_dims || node.op == Op::kBatchMatmul || !is_activation(input)) return false;
  if (filter == input) return bias_is(xnn_datatype_qint32);
  return input == xnn_datatype_qint8 && filter == xnn_datatype_qcint8 &&
         bias_is(xnn_datatype_qcint32);
}

// XNNPACK takes some mixes of types for unreachable, instead of refusing them.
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
  switch (node.op) {
    case Op::kArgMaxPool: {
      // ExecuTorch labels the indices as fp32.
      const xnn_datatype indices = graph.values[node.outputs[1]].type;
      if (indices != xnn_datatype_int32 && indices != xnn_datatype_fp32) return false;
      [[fallthrough]];
    }
    case Op::kSoftmax:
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

// Weights are widened one node at a time instead, as they are packed.
void widen_lasting_constants(Graph& graph, const Node& node) {
  for (size_t i = 0; i < (graph.packs_weights(node) ? 1 : node.inputs.size()); ++i) {
    Value& value = graph.values[node.inputs[i]];
    if (!value.stored_as_half) continue;
    value.data = {graph.owned.emplace_back(widened(value)).data(), value.bytes()};
    value.stored_as_half = false;
  }
}

}  // namespace

size_t Value::element_size() const {
  switch (type) {
    case xnn_datatype_fp32:
    case xnn_datatype_int32:
    case xnn_datatype_qint32:
    case xnn_datatype_qcint32:
      return 4;
    case xnn_datatype_fp16:
      return 2;
    default:
      return 1;
  }
}

bool Graph::packs_weights(const Node& node) const {
  return (has_weights(node.op) || node.op == Op::kBatchMatmul) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId id) { return values[id].is_constant(); });
}

HostVector<uint32_t> widened(const Value& value) {
  const size_t size = count(value.shape);
  const auto* halves = static_cast<const uint16_t*>(value.data.data);
  HostVector<uint32_t> result(size + DEPUTE_OVERREAD / 4);
  for (size_t i = 0; i < size; ++i) {
    const uint32_t magnitude = halves[i] & 0x7FFF;
    uint32_t bits = (magnitude << 13) + (magnitude >= 0x7C00 ? 224u << 23 : 112u << 23);
    const float subnormal = static_cast<int32_t>(magnitude) * 0x1p-24f;
    if (magnitude < 0x400) std::memcpy(&bits, &subnormal, 4);
    result[i] = bits | (halves[i] & 0x8000u) << 16;
  }
  return result;
}

void normalize(Graph& graph) {
  check_order(graph);
  fold_dynamic_quantization(graph);
  widen_halves(graph);
  split_clamps(graph);
  for (const Node& node : graph.nodes) {
    if (!types_fit(graph, node)) {
      std::vector<int> types;
      for (ValueId id : node.inputs) types.push_back(graph.values[id].type);
      fail(DEPUTE_UNSUPPORTED, node.name, " cannot take these inputs, of XNNPACK's types ", types,
           ", to type ", int(graph.output(node).type));
    }
    if (node.flags & ~known_flags(node.op)) {
      fail(DEPUTE_UNSUPPORTED, node.name, " has the unsupported flags ", node.flags);
    }
    widen_lasting_constants(graph, node);
  }
}

}  // namespace depute::xnnpack
