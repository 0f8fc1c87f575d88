#include "tuning.hpp"

#include <cpuinfo.h>
#include <xnnpack/config.h>

#include <algorithm>

namespace depute::xnnpack {
namespace {

// Below these, one thread is done in about the time that it takes to wake another.
constexpr size_t kSerialElements = 1 << 14;
constexpr size_t kSerialProducts = 1 << 17;
// A multiple of the width of every quantized kernel.
constexpr size_t kQuantizedWidth = 64;

// The rest of the second-level cache is for the rows that pass over the weights.
size_t cache_for_weights() {
  const cpuinfo_cache* cache = cpuinfo_get_l2_caches_count() ? cpuinfo_get_l2_cache(0) : nullptr;
  return std::clamp<size_t>(cache ? cache->size : 0, 256 << 10, 1 << 20) / 2;
}

// How many products are summed for each element of the result, or 0 if it is no matrix product.
size_t depth_of(const Graph& graph, const Node& node) {
  switch (node.op) {
    case Op::kFullyConnected:
    case Op::kBatchMatmul:
      return graph.input(node).shape.back();
    case Op::kConv:
    case Op::kDepthwiseConv:
    case Op::kTransposedConv:
      return size_t{node.window.kernel[0]} * node.window.kernel[1] * node.window.group_inputs;
    default:
      return 0;
  }
}

}  // namespace

LoopHints loop_hints(const Graph& graph, const Node& node) {
  const size_t depth = depth_of(graph, node), results = count(graph.output(node).shape);
  LoopHints hints;
  hints.serial = results + count(graph.input(node).shape) < 2 * kSerialElements &&
                 results * depth < kSerialProducts;
  if (depth == 0) return hints;
  hints.flush_subnormals = true;
  const Value& weights = graph.input(node, 1);
  const bool is_float = weights.type == xnn_datatype_fp32;
  const size_t width = is_float ? xnn_init_f32_gemm_config()->nr : kQuantizedWidth;
  const size_t panels = cache_for_weights() / (width * depth * weights.element_size());
  hints.column_block = width * std::max<size_t>(panels, 1);
  return hints;
}

}  // namespace depute::xnnpack
