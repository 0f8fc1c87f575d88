#include "library.hpp"

#include <cpuinfo.h>

#include <algorithm>

namespace depute::xnnpack {
namespace {

// Below these sizes, one thread finishes in about the time that it takes to wake another.
constexpr size_t kSerialElements = 1 << 14;
constexpr size_t kSerialMultiplyAdds = 1 << 17;
// A multiple of the tile width (NR) of every quantized or fp16 GEMM microkernel.
constexpr size_t kOtherNR = 64;

// Half of L2. The other half is left for the activations.
size_t cache_for_weights() {
  const cpuinfo_cache* cache = cpuinfo_get_l2_caches_count() ? cpuinfo_get_l2_cache(0) : nullptr;
  return std::clamp<size_t>(cache ? cache->size : 0, 256 << 10, 1 << 20) / 2;
}

// The K of a GEMM or a convolution, or 0 for any other node.
size_t k_size_of(const Graph& graph, const Node& node) {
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
  const size_t k_size = k_size_of(graph, node), results = count(graph.output(node).shape);
  LoopHints hints;
  hints.serial = results + count(graph.input(node).shape) < 2 * kSerialElements &&
                 results * k_size < kSerialMultiplyAdds;
  if (k_size == 0) return hints;
  hints.flush_subnormals = true;
  const Value& weights = graph.input(node, 1);
  const bool is_float =
      weights.type == xnn_datatype_fp32 && graph.input(node).type == xnn_datatype_fp32;
  const size_t nr = is_float ? f32_gemm_nr() : kOtherNR;
  const size_t panels = cache_for_weights() / (nr * k_size * weights.element_size());
  hints.column_block = nr * std::max<size_t>(panels, 1);
  return hints;
}

void check(xnn_status status, const char* doing) {
  switch (status) {
    case xnn_status_success:
      return;
    case xnn_status_out_of_memory:
      fail(DEPUTE_OUT_OF_MEMORY, "XNNPACK cannot ", doing,
           " in the memory that this machine and the limit on memory allow");
    case xnn_status_unsupported_hardware:
      fail(DEPUTE_UNAVAILABLE, "XNNPACK cannot ", doing, " on this CPU");
    case xnn_status_invalid_parameter:
    case xnn_status_unsupported_parameter:
      fail(DEPUTE_UNSUPPORTED, "XNNPACK refuses to ", doing, " with these parameters");
    default:
      fail(DEPUTE_BACKEND_FAILED, "XNNPACK failed to ", doing, ", with status ", int(status));
  }
}

void initialize_xnnpack() {
  check(xnn_initialize(&kHostAllocator), "start");
  [[maybe_unused]] static const bool once = (apply_patches(), true);
}

}  // namespace depute::xnnpack
