// Kernels for what XNNPACK lacks, or gets wrong for some inputs.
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

std::unique_ptr<Step> make_own_step(Session& session, const Graph& graph, const Node& node) {
  if (node.op == Op::kReshape || node.op == Op::kCopy) {
    return std::make_unique<Copy>(session, graph, node);
  }
  if (node.op == Op::kConcat) return std::make_unique<Concat>(session, graph, node);
  if (graph.output(node).type != xnn_datatype_fp32) return nullptr;
  const auto map = [&](auto function) -> std::unique_ptr<Step> {
    return std::make_unique<Map<decltype(function)>>(session, graph, node, function);
  };
  if (node.is(xnn_unary_sine)) return map([](float x) { return std::sin(x); });
  if (node.is(xnn_unary_cosine)) return map([](float x) { return std::cos(x); });
  return nullptr;
}

}  // namespace depute::xnnpack
