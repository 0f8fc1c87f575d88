// fp32 convolutions with only a few channels in each group, and any kernel size, on NHWC images.
//
// This includes the depthwise sizes that XNNPACK has no microkernel for. It would pad a smaller
// kernel with zero weights, which spreads NaN and infinity from outside the window, and run a
// larger kernel channel by channel.
#include <cstring>

#include "blocked_gemm.hpp"
#include "kernels.hpp"

namespace depute::xnnpack {
namespace {

class SmallGroups final : public ActivatingOperator {
 public:
  using ActivatingOperator::ActivatingOperator;

  void reshape() override {
    ActivatingOperator::reshape();
    if (packed_.empty()) pack();
    input_ = conv_input(graph_, node_, nullptr);
  }

  Access access() const override { return {{node_.inputs[0]}, {result()}, {}}; }

  void run(void* const* data) override {
    const ConvInput& w = input_;
    const Shape& shape = graph_.output(node_).shape;
    const auto* in = static_cast<const float*>(data[node_.inputs[0]]);
    const SmallGroupsMicrokernel microkernel =
        microkernels().f32.small_groups(node_.window.group_inputs, node_.window.group_outputs);
    session_.parallel_for(shape[0] * shape[1], [&](size_t row, size_t) {
      const float* image = in + row / shape[1] * w.in[0] * w.in[1] * w.channels;
      float* out = static_cast<float*>(data[result()]) + row * shape[2] * shape[3];
      microkernel(w, {image, int64_t(row % shape[1]), packed_.data(), out, node_.low, node_.high});
      activate(out, shape[2], shape[3], shape[3]);
    });
  }

 private:
  void pack() {
    const size_t outputs = graph_.output(node_).shape[3];
    const size_t terms = count(graph_.input(node_, 1).shape) / outputs;
    packed_.resize(round_up(outputs, kColumnUnit) * (1 + terms));
    const auto at = [&](size_t channel, size_t row) -> float& {
      const size_t block = channel / kColumnUnit;
      return packed_[(block * (1 + terms) + row) * kColumnUnit + channel % kColumnUnit];
    };
    read(1, [&](size_t i, float weight) {
      const bool by_tap = node_.op == Op::kDepthwiseConv;
      (by_tap ? at(i % outputs, 1 + i / outputs) : at(i / terms, 1 + i % terms)) = weight;
    });
    if (node_.inputs.size() > 2) read(2, [&](size_t i, float bias) { at(i, 0) = bias; });
  }

  template <class Use>
  void read(size_t input, Use use) const {
    const Value& value = graph_.input(node_, input);
    const HostVector<uint32_t> wide =
        value.stored_as_fp16 ? to_fp32(value) : HostVector<uint32_t>();
    const auto* bytes = static_cast<const char*>(wide.empty() ? value.data.data : wide.data());
    for (size_t i = 0, size = count(value.shape); i < size; ++i) {
      float element;
      std::memcpy(&element, bytes + i * sizeof(element), sizeof(element));
      use(i, element);
    }
    session_.host->discard(session_.host, value.data);
  }

  HostVector<float> packed_;
  ConvInput input_ = {};
};

}  // namespace

std::unique_ptr<Operator> make_small_groups(Session& session, const Graph& graph,
                                            const Node& node) {
  const Window& w = node.window;
  if ((node.op != Op::kConv && node.op != Op::kDepthwiseConv) ||
      graph.input(node, 1).type != xnn_datatype_fp32 ||
      graph.input(node).type != xnn_datatype_fp32 ||
      !microkernels().f32.small_groups(w.group_inputs, w.group_outputs)) {
    return nullptr;
  }
  const bool is_depthwise = w.group_outputs == 1;
  const bool is_ours = is_depthwise
                           ? !has_f32_depthwise_microkernel(uint64_t{w.kernel[0]} * w.kernel[1])
                           : session.settings.own_kernels && w.groups > 1;
  return is_ours ? std::make_unique<SmallGroups>(session, graph, node) : nullptr;
}

}  // namespace depute::xnnpack
