// Rewrites a parsed graph: folds dynamic quantization into its consumers, replaces fp16 arithmetic
// by fp32, and splits off the clamps that XNNPACK cannot fuse.
#include <algorithm>
#include <cstring>

#include "graph.hpp"

namespace depute::xnnpack {
namespace {

// XNNPACK does not expose the parameters of a dynamically quantized tensor, so such a tensor
// cannot pass between operators. Each consumer quantizes the fp32 source instead.
void fold_dynamic_quantization(Graph& graph) {
  std::vector<ValueId> fp32_source(graph.values.size(), kNone);
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    if (node.is(xnn_unary_convert) && graph.output(node).type == xnn_datatype_qdint8) {
      require(!graph.output(node).is_output, "an output is dynamically quantized");
      fp32_source[node.outputs[0]] = node.inputs[0];
      continue;
    }
    if (has_weights(node.op) || node.op == Op::kBatchMatmul) {
      node.dynamic_dims = graph.input(node).quantization.dynamic_dims;
      if (fp32_source[node.inputs[0]] != kNone) node.inputs[0] = fp32_source[node.inputs[0]];
    }
    kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
}

// XNNPACK accumulates fp16 in fp16, while PyTorch uses fp32. So by default, fp16 nodes run in fp32.
void compute_fp16_as_fp32(Graph& graph) {
  for (Value& value : graph.values) {
    if (value.type != xnn_datatype_fp16 || !value.is_constant()) continue;
    value.type = xnn_datatype_fp32;
    value.stored_as_fp16 = true;
  }
  const auto is_fp16 = [&](ValueId id) { return graph.values[id].type == xnn_datatype_fp16; };
  std::vector<ValueId> wide(graph.values.size(), kNone);
  std::vector<Node> nodes;
  for (Node node : graph.nodes) {
    const bool converts = node.is(xnn_unary_convert);
    const bool rounds = converts && graph.input(node).type == xnn_datatype_fp32;
    const bool widens = converts && graph.output(node).type == xnn_datatype_fp32;
    for (ValueId& id : node.inputs) {
      if (!is_fp16(id) || (widens && wide[id] == kNone)) continue;
      if (wide[id] == kNone) {
        wide[id] = add_temporary(graph, id, xnn_datatype_fp32);
        nodes.push_back(unary_node("Convert", xnn_unary_convert, id, wide[id], node.handle));
      }
      id = wide[id];
    }
    const ValueId result = node.outputs[0];
    const bool replaced = is_fp16(result) && !rounds;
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

// Splits 5-bit weights into two 4-bit tensors that add up to them: the top 4 bits, and the low bit.
std::array<Value, 2> in_4_bits(Graph& graph, const Value& weights) {
  const size_t length = weights.shape[1], size = count(weights.shape);
  const auto own = [&](size_t bytes) {
    return reinterpret_cast<uint8_t*>(graph.owned.emplace_back(bytes / 4 + DEPUTE_OVERREAD).data());
  };
  uint8_t *high = own(size / 2), *low = own(size / 2);
  for (size_t i = 0; i < size; ++i) {
    const uint8_t* row =
        static_cast<const uint8_t*>(weights.data.data) + i / length * length / 8 * 5;
    const size_t k = i % length, bit = 4 * length + k % 2 * length / 2 + k / 2, shift = k % 2 * 4;
    const int weight = (row[k / 2] >> shift & 15) | (row[bit / 8] >> bit % 8 & 1) << 4;
    high[i / 2] |= weight >> 1 << shift, low[i / 2] |= (8 + (weight & 1)) << shift;
  }
  const depute_bytes scales = weights.quantization.scales;
  auto* doubled = reinterpret_cast<uint16_t*>(own(scales.size));
  // Adding 0x80 increments a bfloat16's exponent, which doubles the scale.
  for (size_t i = 0; i < scales.size / 2; ++i)
    doubled[i] = static_cast<const uint16_t*>(scales.data)[i] + 0x80;
  std::array<Value, 2> parts = {weights, weights};
  parts[0].data = {high, size / 2}, parts[0].quantization.scales.data = doubled;
  parts[1].data = {low, size / 2};
  parts[0].has_fifth_bit = parts[1].has_fifth_bit = false;
  return parts;
}

// XNNPACK has no kernel for 5-bit weights, so such a layer becomes the sum of two 4-bit layers.
void split_5_bit_layers(Graph& graph) {
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::kFullyConnected || !graph.input(node, 1).has_fifth_bit) {
      nodes.push_back(node);
      continue;
    }
    Node sum = node;
    sum.op = Op::kBinary, sum.function = xnn_binary_add, sum.dynamic_dims = 0, sum.inputs = {};
    for (const Value& weights : in_4_bits(graph, graph.input(node, 1))) {
      Node& part = nodes.emplace_back(node);
      part.inputs.resize(sum.inputs.empty() ? node.inputs.size() : 2);
      part.inputs[1] = graph.values.size();
      graph.values.push_back(weights);
      part.outputs[0] = add_temporary(graph, node.outputs[0], xnn_datatype_fp32);
      part.low = -INFINITY, part.high = INFINITY;
      sum.inputs.push_back(part.outputs[0]);
    }
    nodes.push_back(sum);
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

// Converts a node's fp16 constants to fp32. Weights are skipped: each is converted only while it
// is packed, which keeps the peak memory low.
void convert_unpacked_constants(Graph& graph, const Node& node) {
  for (size_t i = 0; i < (graph.packs_weights(node) ? 1 : node.inputs.size()); ++i) {
    Value& value = graph.values[node.inputs[i]];
    if (!value.stored_as_fp16) continue;
    value.data = {graph.owned.emplace_back(to_fp32(value)).data(), value.bytes()};
    value.stored_as_fp16 = false;
  }
}

}  // namespace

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

std::vector<size_t> Graph::reader_counts() const {
  std::vector<size_t> readers(values.size());
  for (const Node& node : nodes) {
    for (ValueId id : node.inputs) ++readers[id];
  }
  return readers;
}

HostVector<uint32_t> to_fp32(const Value& value) {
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

void normalize(Graph& graph, bool takes_5_bits) {
  check_order(graph);
  fold_dynamic_quantization(graph);
  compute_fp16_as_fp32(graph);
  if (!takes_5_bits) split_5_bit_layers(graph);
  split_clamps(graph);
  for (const Node& node : graph.nodes) {
    check_supported(graph, node);
    convert_unpacked_constants(graph, node);
  }
}

}  // namespace depute::xnnpack
