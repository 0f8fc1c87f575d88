// The scales and bounds that turn sums of int8 products into a node's result.
#pragma once

#include <algorithm>
#include <cstring>

#include "graph.hpp"

namespace depute::xnnpack {

inline bool is_symmetric_int8(const Value& weights) {
  return (weights.type == xnn_datatype_qcint8 || weights.type == xnn_datatype_qint8) &&
         weights.quantization.zero_point == 0;
}

// What one unit of a channel's sum is in the result. A dynamic input's own scale is left out.
inline float sum_scale(const Graph& graph, const Node& node, size_t channel) {
  const Quantization& weights = graph.input(node, 1).quantization;
  float scale = weights.scale;
  if (const auto* all = static_cast<const char*>(weights.scales.data)) {
    std::memcpy(&scale, all + channel * sizeof(scale), sizeof(scale));
  }
  if (node.dynamic_dims) return scale;
  return graph.input(node).quantization.scale * scale / graph.output(node).quantization.scale;
}

// A bound on real values, as steps from the zero point of an int8 result.
inline float steps_from_zero(float bound, const Quantization& result) {
  const float zero = result.zero_point;
  return std::clamp(std::nearbyint(bound / result.scale), -128 - zero, 127 - zero);
}

}  // namespace depute::xnnpack
