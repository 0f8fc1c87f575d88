#include "depthwise.hpp"

#include "requantize.hpp"

namespace depute::xnnpack {
namespace {

// A row takes time for each phase of its dilation, however short it is.
constexpr uint32_t kMostDilation = 256;

float item_of(const Value& value, size_t index) {
  const char* at = static_cast<const char*>(value.data.data) + index * value.element_size();
  if (value.element_size() == 1) return static_cast<int8_t>(*at);
  float real;
  int32_t integer;
  std::memcpy(&real, at, sizeof(real));
  std::memcpy(&integer, at, sizeof(integer));
  return value.type == xnn_datatype_fp32 ? real : integer;
}

}  // namespace

void Depthwise::pack() {
  const Window& w = node_.window;
  const size_t channels = w.groups, padded = round_up(channels, kLeastColumns);
  const size_t taps = w.kernel[0] * w.kernel[1];
  packed_ = session_.allocate((2 + taps) * padded * sizeof(float));
  auto* packed = static_cast<float*>(packed_.get());
  const Value &weights = graph_.input(node_, 1), &result = graph_.output(node_);
  const bool is_float = result.type == xnn_datatype_fp32, by_tap = node_.op == Op::kDepthwiseConv;
  for (size_t c = 0; c < channels; ++c) {
    packed[c] = node_.inputs.size() > 2 ? item_of(graph_.input(node_, 2), c) : 0;
    packed[padded + c] = is_float ? 1 : sum_scale(graph_, node_, c);
    for (size_t tap = 0; tap < taps; ++tap) {
      packed[(2 + tap) * padded + c] =
          item_of(weights, by_tap ? tap * channels + c : c * taps + tap);
    }
  }
  row_ = {{},
          nullptr,
          {},
          packed,
          node_.low,
          node_.high,
          graph_.input(node_).quantization.zero_point,
          result.quantization.zero_point};
  if (!is_float) {
    row_.low = steps_from_zero(node_.low, result.quantization);
    row_.high = steps_from_zero(node_.high, result.quantization);
  }
  const FloatRoutines& floats = routines().floats;
  routine_ =
      (is_float ? floats.depthwise : floats.int8_depthwise)[w.kernel[1] == 5][w.stride[1] - 1];
}

void Depthwise::reshape() {
  if (!packed_) pack();
  windows_ = windows_of(graph_, node_, nullptr);
}

void Depthwise::run(void* const* data) {
  const Windows& w = windows_;
  const size_t pixel = w.channels * graph_.output(node_).element_size();
  const auto* in = static_cast<const char*>(data[node_.inputs[0]]);
  auto* out = static_cast<char*>(data[node_.outputs[0]]);
  session_.in_parallel(graph_.output(node_).shape[0] * w.out[0], [&](size_t row, size_t) {
    const auto row_at = [&](int64_t y) {
      return in + (row / w.out[0] * w.in[0] + y) * w.in[1] * pixel;
    };
    run_row(row % w.out[0], row_at, out + row * w.out[1] * pixel);
  });
}

std::unique_ptr<Step> make_depthwise(Session& session, const Graph& graph, const Node& node) {
  const Window& w = node.window;
  if ((node.op != Op::kConv && node.op != Op::kDepthwiseConv) || w.group_inputs != 1 ||
      w.group_outputs != 1 || w.groups < 2 || w.kernel[0] != w.kernel[1] ||
      (w.kernel[0] != 3 && w.kernel[0] != 5) || w.dilation[1] > kMostDilation ||
      !(w.stride[1] == 1 || (w.stride[1] == 2 && w.dilation[1] == 1))) {
    return nullptr;
  }
  const Value& weights = graph.input(node, 1);
  const bool is_float = weights.type == xnn_datatype_fp32 && !weights.stored_as_half &&
                        !graph.values[node.inputs.back()].stored_as_half;
  // Elsewhere, XNNPACK's own int8 kernels are the better.
  const bool is_int8 = routines().integers.quantize_row && is_symmetric_int8(weights) &&
                       graph.input(node).type == xnn_datatype_qint8;
  return is_float || is_int8 ? std::make_unique<Depthwise>(session, graph, node) : nullptr;
}

}  // namespace depute::xnnpack
