// Kernels for what XNNPACK does not take, or gets wrong for some inputs.
#include <algorithm>
#include <cstring>

#include "step.hpp"

namespace depute::xnnpack {
namespace {

// Calls `body(begin, size)` on pieces of a range, on all threads.
template <class Body>
void in_parallel(Session& session, size_t range, size_t tile, Body body) {
  const auto task = [](void* closure, size_t begin, size_t size) {
    (*static_cast<Body*>(closure))(begin, size);
  };
  pthreadpool_parallelize_1d_tile_1d(&session.pool, task, &body, range, tile, 0);
}

// A reshape or a copy. The memory plan makes nearly all of them aliases.
class Copy final : public Step {
 public:
  using Step::Step;

  Access access() const override { return {node_.inputs, node_.outputs, {}, true}; }

  void run(void* const* data) override {
    void *from = data[node_.inputs[0]], *to = data[node_.outputs[0]];
    if (from != to) std::memcpy(to, from, graph_.output(node_).bytes());
  }
};

// XNNPACK's does not take inputs that are empty in some runs.
class Concat final : public Step {
 public:
  using Step::Step;

  void reshape() override {
    const Shape& shape = graph_.output(node_).shape;
    const int64_t axis = node_.first[0];
    rows_ = count({shape.begin(), (axis < 0 ? shape.end() : shape.begin()) + axis});
    widths_.clear();
    for (ValueId id : node_.inputs) widths_.push_back(graph_.values[id].bytes() / rows_);
  }

  void run(void* const* data) override {
    const size_t width = graph_.output(node_).bytes() / rows_;
    in_parallel(session_, rows_, (16 << 10) / width + 1, [&](size_t first, size_t rows) {
      char* out = static_cast<char*>(data[node_.outputs[0]]) + first * width;
      for (size_t row = first; row < first + rows; ++row) {
        for (size_t i = 0; i < widths_.size(); out += widths_[i++]) {
          const char* in = static_cast<const char*>(data[node_.inputs[i]]);
          if (widths_[i]) std::memcpy(out, in + row * widths_[i], widths_[i]);
        }
      }
    });
  }

 private:
  size_t rows_ = 0;
  std::vector<size_t> widths_;
};

// XNNPACK's works on differences of pixels, which turns infinity into NaN.
class Resize final : public Step {
 public:
  using Step::Step;

  void reshape() override {
    const Shape &from = graph_.input(node_).shape, &to = graph_.output(node_).shape;
    rows_ = taps(from[1], to[1], from[2] * from[3]);
    columns_ = taps(from[2], to[2], from[3]);
  }

  void run(void* const* data) override {
    const Shape& shape = graph_.input(node_).shape;
    const size_t channels = shape[3], image = shape[1] * shape[2] * channels;
    in_parallel(session_, shape[0] * rows_.size(), 1, [&](size_t row, size_t) {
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
  // The offsets of the two pixels that a result lies between, and how far it is towards the second.
  struct Taps {
    size_t first, second;
    float share;

    float mix(float a, float b) const { return (1 - share) * a + share * b; }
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

// From planes of colour to channels-last, which is too narrow for XNNPACK's square tiles.
template <class T>
class Interleave final : public Step {
 public:
  using Step::Step;

  void run(void* const* data) override {
    const Shape& shape = graph_.input(node_).shape;
    const size_t channels = shape[1], height = shape[2], width = shape[3], plane = height * width;
    session_.in_parallel(shape[0] * height, [&](size_t row, size_t) {
      const T* in = static_cast<const T*>(data[node_.inputs[0]]) + row / height * channels * plane +
                    row % height * width;
      T* out = static_cast<T*>(data[node_.outputs[0]]) + row * width * channels;
      // A count that the compiler knows makes it several times faster.
      channels == 3 ? copy(in, out, 3, width, plane) : copy(in, out, channels, width, plane);
    });
  }

 private:
  __attribute__((always_inline)) static void copy(const T* __restrict in, T* __restrict out,
                                                  size_t channels, size_t width, size_t plane) {
    for (size_t x = 0; x < width; ++x) {
      for (size_t c = 0; c < channels; ++c) out[x * channels + c] = in[c * plane + x];
    }
  }
};

bool interleaves_colours(const Graph& graph, const Node& node) {
  const Shape& shape = graph.input(node).shape;
  return node.op == Op::kTranspose && node.first == std::vector<int64_t>{0, 2, 3, 1} &&
         shape.size() == 4 && shape[1] == 3;
}

template <class Function>
class Map final : public Step {
 public:
  Map(Session& session, const Graph& graph, const Node& node, Function function)
      : Step(session, graph, node), function_(function) {}

  void run(void* const* data) override {
    const auto* in = static_cast<const float*>(data[node_.inputs[0]]);
    auto* out = static_cast<float*>(data[node_.outputs[0]]);
    in_parallel(session_, count(graph_.output(node_).shape), 2048, [&](size_t begin, size_t size) {
      std::transform(in + begin, in + begin + size, out + begin, function_);
    });
  }

 private:
  Function function_;
};

}  // namespace

std::unique_ptr<Step> make_alias(Session& session, const Graph& graph, const Node& node) {
  return std::make_unique<Copy>(session, graph, node);
}

std::unique_ptr<Step> make_own_step(Session& session, const Graph& graph, const Node& node) {
  if (node.op == Op::kReshape || node.op == Op::kCopy) return make_alias(session, graph, node);
  if (node.op == Op::kConcat) return std::make_unique<Concat>(session, graph, node);
  if (interleaves_colours(graph, node)) {
    if (graph.input(node).element_size() == 1) {
      return std::make_unique<Interleave<uint8_t>>(session, graph, node);
    }
    return std::make_unique<Interleave<float>>(session, graph, node);
  }
  for (const auto make : {make_depthwise, make_float_product, make_integer_product}) {
    if (auto step = make(session, graph, node)) return step;
  }
  if (graph.output(node).type != xnn_datatype_fp32) return nullptr;
  if (node.op == Op::kConv || node.op == Op::kDepthwiseConv) {
    return make_odd_depthwise(session, graph, node);
  }
  if (node.op == Op::kResize) return std::make_unique<Resize>(session, graph, node);
  const auto map = [&](auto function) -> std::unique_ptr<Step> {
    return std::make_unique<Map<decltype(function)>>(session, graph, node, function);
  };
  // XNNPACK's are wrong for infinity and subnormals, and its logarithm makes a number of NaN.
  if (node.is(xnn_unary_log)) return map([](float x) { return std::log(x); });
  if (node.is(xnn_unary_square_root)) return map([](float x) { return std::sqrt(x); });
  if (node.is(xnn_unary_reciprocal_square_root))
    return map([](float x) { return 1 / std::sqrt(x); });
  return nullptr;
}

}  // namespace depute::xnnpack
