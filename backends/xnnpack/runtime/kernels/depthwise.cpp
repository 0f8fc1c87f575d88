#include "depthwise.hpp"

#include "requantize.hpp"

namespace depute::xnnpack {
namespace {

// The dilation is limited, since the microkernel makes that many passes over even a short row.
constexpr uint32_t kMaxDilation = 256;

float element_of(const Value& value, size_t index) {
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
  const size_t channels = w.groups, padded = round_up(channels, kColumnUnit);
  const size_t taps = w.kernel[0] * w.kernel[1];
  packed_ = session_.allocate((2 + taps) * padded * sizeof(float));
  auto* packed = static_cast<float*>(packed_.get());
  const Value &weights = graph_.input(node_, 1), &result = graph_.output(node_);
  const bool is_float = result.type == xnn_datatype_fp32, by_tap = node_.op == Op::kDepthwiseConv;
  for (size_t c = 0; c < channels; ++c) {
    packed[c] = node_.inputs.size() > 2 ? element_of(graph_.input(node_, 2), c) : 0;
    packed[padded + c] = is_float ? 1 : requantization_scale(graph_, node_, c);
    for (size_t tap = 0; tap < taps; ++tap) {
      packed[(2 + tap) * padded + c] =
          element_of(weights, by_tap ? tap * channels + c : c * taps + tap);
    }
  }
  row_.packed = packed;
  row_.in_zero = graph_.input(node_).quantization.zero_point;
  row_.out_zero = result.quantization.zero_point;
  row_.low = is_float ? node_.low : quantized_bound(node_.low, result.quantization);
  row_.high = is_float ? node_.high : quantized_bound(node_.high, result.quantization);
  const F32Microkernels& f32 = microkernels().f32;
  const size_t variant = w.kernel[1] - 3 + w.stride[1] - 1;
  microkernel_ = (is_float ? f32.depthwise : f32.int8_depthwise)[variant];
}

void Depthwise::reshape() {
  ActivatingOperator::reshape();
  if (!packed_) pack();
  input_ = conv_input(graph_, node_, nullptr);
}

void Depthwise::run(void* const* data) {
  const ConvInput& w = input_;
  const size_t pixel_bytes = w.channels * graph_.output(node_).element_size();
  const auto* in = static_cast<const char*>(data[node_.inputs[0]]);
  auto* out = static_cast<char*>(data[result()]);
  session_.parallel_for(graph_.output(node_).shape[0] * w.out[0], [&](size_t row, size_t) {
    const auto row_at = [&](int64_t y) {
      return in + (row / w.out[0] * w.in[0] + y) * w.in[1] * pixel_bytes;
    };
    run_row(row % w.out[0], row_at, out + row * w.out[1] * pixel_bytes);
  });
}

std::unique_ptr<Operator> make_depthwise(Session& session, const Graph& graph, const Node& node) {
  const Window& w = node.window;
  if (!session.settings.own_kernels || (node.op != Op::kConv && node.op != Op::kDepthwiseConv) ||
      w.group_inputs != 1 || w.group_outputs != 1 || w.groups < 2 || w.kernel[0] != w.kernel[1] ||
      (w.kernel[0] != 3 && w.kernel[0] != 5 && (w.kernel[0] != 7 || w.stride[1] != 1)) ||
      w.dilation[1] > kMaxDilation ||
      !(w.stride[1] == 1 || (w.stride[1] == 2 && w.dilation[1] == 1))) {
    return nullptr;
  }
  const Value& weights = graph.input(node, 1);
  const bool is_float = weights.type == xnn_datatype_fp32 && !weights.stored_as_fp16 &&
                        !graph.values[node.inputs.back()].stored_as_fp16;
  // Without AVX2, XNNPACK's int8 microkernels are faster than ours.
  const bool is_int8 = session.settings.own_quantized && is_symmetric_int8(weights) &&
                       w.kernel[0] < 7 && graph.input(node).type == xnn_datatype_qint8;
  return is_float || is_int8 ? std::make_unique<Depthwise>(session, graph, node) : nullptr;
}

}  // namespace depute::xnnpack
