// Replacements for fp32 operators of XNNPACK that mishandle infinity, NaN or subnormal numbers.
#include "kernels.hpp"

namespace depute::xnnpack {
namespace {

// Bilinear resize. XNNPACK interpolates with differences of pixels, which turns infinity into NaN.
class Resize final : public Operator {
 public:
  using Operator::Operator;

  void reshape() override {
    const Shape &from = graph_.input(node_).shape, &to = graph_.output(node_).shape;
    rows_ = taps(from[1], to[1], from[2] * from[3]);
    columns_ = taps(from[2], to[2], from[3]);
  }

  void run(void* const* data) override {
    const Shape& shape = graph_.input(node_).shape;
    const size_t channels = shape[3], image = shape[1] * shape[2] * channels;
    session_.parallel_for(shape[0] * rows_.size(), [&](size_t row, size_t) {
      const Taps y = rows_[row % rows_.size()];
      const float* in =
          static_cast<const float*>(data[node_.inputs[0]]) + row / rows_.size() * image;
      const float *above = in + y.first, *below = in + y.second;
      float* __restrict out =
          static_cast<float*>(data[node_.outputs[0]]) + row * columns_.size() * channels;
      for (const Taps x : columns_) {
        for (size_t c = 0; c < channels; ++c) {
          *out++ = y.mix(x.mix(above[x.first + c], above[x.second + c]),
                         x.mix(below[x.first + c], below[x.second + c]));
        }
      }
    });
  }

 private:
  // The offsets of the two input pixels around an output pixel, and the second pixel's weight.
  struct Taps {
    size_t first, second;
    float weight;

    float mix(float a, float b) const { return (1 - weight) * a + weight * b; }
  };

  HostVector<Taps> taps(size_t from, size_t to, size_t stride) const {
    const bool corners = node_.flags & XNN_FLAG_ALIGN_CORNERS;
    const float scale = corners ? (from - 1.0f) / std::max<size_t>(to - 1, 1) : float(from) / to;
    HostVector<Taps> all;
    for (size_t i = 0; i < to; ++i) {
      const float at = corners ? scale * i : std::max(scale * (i + 0.5f) - 0.5f, 0.0f);
      const size_t first = std::min<size_t>(at, from - 1);
      const size_t second = first + (from != to && first + 1 < from);
      all.push_back({first * stride, second * stride, std::min(at - first, 1.0f)});
    }
    return all;
  }

  HostVector<Taps> rows_, columns_;
};

// XNNPACK's log is wrong for infinity and subnormals, and turns NaN into a number.
class Log final : public Operator {
 public:
  using Operator::Operator;

  void run(void* const* data) override {
    const auto* in = static_cast<const float*>(data[node_.inputs[0]]);
    auto* out = static_cast<float*>(data[node_.outputs[0]]);
    session_.parallel_for_tiles(count(graph_.output(node_).shape), 2048,
                                [&](size_t begin, size_t size) {
                                  for (size_t i = begin; i < begin + size; ++i)
                                    out[i] = std::log(in[i]);
                                });
  }
};

}  // namespace

std::unique_ptr<Operator> make_special_value_safe(Session& session, const Graph& graph,
                                                  const Node& node) {
  if (graph.output(node).type != xnn_datatype_fp32) return nullptr;
  if (node.op == Op::kResize) return std::make_unique<Resize>(session, graph, node);
  if (node.is(xnn_unary_log)) return std::make_unique<Log>(session, graph, node);
  return nullptr;
}

}  // namespace depute::xnnpack
