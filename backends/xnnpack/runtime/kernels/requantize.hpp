// The scales and bounds that turn the int32 sums of a quantized layer into its output.
#pragma once

#include <algorithm>
#include <cstring>

#include "graph/graph.hpp"

namespace depute::xnnpack {

inline bool is_symmetric_int8(const Value& weights) {
  return (weights.type == xnn_datatype_qcint8 || weights.type == xnn_datatype_qint8) &&
         weights.quantization.zero_point == 0;
}

// Returns the factor that converts a channel's int32 sum to the output. For a dynamically quantized
// input, this is only the weights' scale, since the input's is not known yet.
inline float requantization_scale(const Graph& graph, const Node& node, size_t channel) {
  const Quantization& weights = graph.input(node, 1).quantization;
  float scale = weights.scale;
  if (const auto* all = static_cast<const char*>(weights.scales.data)) {
    std::memcpy(&scale, all + channel * sizeof(scale), sizeof(scale));
  }
  if (node.dynamic_dims) return scale;
  return graph.input(node).quantization.scale * scale / graph.output(node).quantization.scale;
}

// Converts a clamp bound to int8 units, relative to the output's zero point.
inline float quantized_bound(float bound, const Quantization& result) {
  const float zero = result.zero_point;
  return std::clamp(std::nearbyint(bound / result.scale), -128 - zero, 127 - zero);
}

}  // namespace depute::xnnpack
