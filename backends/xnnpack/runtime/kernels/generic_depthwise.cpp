// fp32 depthwise convolution with any kernel size, on NHWC images, one output pixel at a time.
//
// XNNPACK has microkernels for only a few sizes. It pads a smaller kernel with zero weights, which
// spreads NaN and infinity from outside the window, and runs a larger kernel channel by channel.
#include <cstring>

#include "kernels.hpp"

#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_CPU __attribute__((target_clones("fma", "default")))
#else
#define FOR_EACH_CPU
#endif

namespace depute::xnnpack {
namespace {

// An input pixel inside the window, and the weights that apply to it.
struct Tap {
  const float *pixel, *weights;
};

struct PixelSum {
  const Tap *begin, *end;
  const float* bias;
  float* out;
  float low, high;

  // Computes channels from `at` on, `Count` vectors at a time. Returns the first one not computed.
  template <class Lane, size_t Count>
  __attribute__((always_inline)) size_t run(size_t at, size_t channels) const {
    constexpr size_t kWidth = sizeof(Lane) / sizeof(float);
    for (; at + Count * kWidth <= channels; at += Count * kWidth) {
      Lane sums[Count], x, weight;
      for (size_t i = 0; i < Count; ++i) std::memcpy(&sums[i], bias + at + i * kWidth, sizeof(x));
      for (const Tap* tap = begin; tap != end; ++tap) {
        for (size_t i = 0; i < Count; ++i) {
          std::memcpy(&x, tap->pixel + at + i * kWidth, sizeof(x));
          std::memcpy(&weight, tap->weights + at + i * kWidth, sizeof(x));
          sums[i] += x * weight;
        }
      }
      for (size_t i = 0; i < Count; ++i) {
        x = sums[i] < low ? Lane{} + low : sums[i];
        x = x > high ? Lane{} + high : x;
        std::memcpy(out + at + i * kWidth, &x, sizeof(x));
      }
    }
    return at;
  }
};

FOR_EACH_CPU void sum_taps(const PixelSum& sum, size_t channels) {
  using Floats = float __attribute__((vector_size(32)));
  sum.run<float, 1>(sum.run<Floats, 1>(sum.run<Floats, 4>(0, channels), channels), channels);
}

class GenericDepthwise final : public Operator {
 public:
  using Operator::Operator;

  void reshape() override {
    if (!taps_.empty()) return;
    const size_t channels = node_.window.groups;
    const size_t taps = count(graph_.input(node_, 1).shape) / channels;
    packed_.resize((taps + 1) * channels);
    read(1, [&](size_t i, float weight) {
      const bool by_tap = node_.op == Op::kDepthwiseConv;
      packed_[channels + (by_tap ? i : i % taps * channels + i / taps)] = weight;
    });
    if (node_.inputs.size() > 2) read(2, [&](size_t i, float bias) { packed_[i] = bias; });
    taps_.resize(session_.host->threads * (taps + kListPadding));
  }

  void run(void* const* data) override {
    in_ = static_cast<const float*>(data[node_.inputs[0]]);
    out_ = static_cast<float*>(data[node_.outputs[0]]);
    const Shape& shape = graph_.output(node_).shape;
    const auto task = [](void* self, size_t thread, size_t row, size_t x) {
      static_cast<GenericDepthwise*>(self)->run_pixel(thread, row, x);
    };
    pthreadpool_parallelize_2d_with_thread(&session_.pool, task, this, shape[0] * shape[1],
                                           shape[2], 0);
  }

 private:
  // Keeps different threads' lists of taps on different cache lines.
  static constexpr size_t kListPadding = 8;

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

  void run_pixel(size_t thread, size_t row, size_t x) {
    const Window& w = node_.window;
    const Shape &from = graph_.input(node_).shape, &to = graph_.output(node_).shape;
    const size_t channels = w.groups, height = from[1], width = from[2];
    const float* image = in_ + row / to[1] * height * width * channels;
    // In the padding, these unsigned coordinates wrap around and fail the bounds test below.
    const size_t top = row % to[1] * w.stride[0] - w.pad_before[0],
                 left = x * w.stride[1] - w.pad_before[1];
    Tap* const begin = &taps_[thread * (size_t{w.kernel[0]} * w.kernel[1] + kListPadding)];
    Tap* end = begin;
    const float* weights = packed_.data() + channels;
    for (size_t i = 0, y = top; i < w.kernel[0]; ++i, y += w.dilation[0]) {
      for (size_t j = 0, at = left; j < w.kernel[1];
           ++j, at += w.dilation[1], weights += channels) {
        if (y < height && at < width) *end++ = {image + (y * width + at) * channels, weights};
      }
    }
    float* out = out_ + (row * to[2] + x) * channels;
    sum_taps({begin, end, packed_.data(), out, node_.low, node_.high}, channels);
  }

  // One row of channels for the bias, then one for each tap's weights.
  HostVector<float> packed_;
  HostVector<Tap> taps_;
  const float* in_ = nullptr;
  float* out_ = nullptr;
};

}  // namespace

std::unique_ptr<Operator> make_generic_depthwise(Session& session, const Graph& graph,
                                                 const Node& node) {
  const Window& w = node.window;
  if ((node.op != Op::kConv && node.op != Op::kDepthwiseConv) || w.group_inputs != 1 ||
      w.group_outputs != 1 || graph.input(node, 1).type != xnn_datatype_fp32 ||
      graph.input(node).type != xnn_datatype_fp32 ||
      has_f32_depthwise_microkernel(uint64_t{w.kernel[0]} * w.kernel[1])) {
    return nullptr;
  }
  return std::make_unique<GenericDepthwise>(session, graph, node);
}

}  // namespace depute::xnnpack
