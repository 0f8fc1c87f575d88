// Operators that only move data: reshapes, concatenation, and the transpose of an RGB image.
#include <cstring>

#include "kernels.hpp"

namespace depute::xnnpack {
namespace {

// A reshape or a copy. The memory plan nearly always makes the output a view, so nothing is copied.
class Copy final : public Operator {
 public:
  using Operator::Operator;

  Access access() const override { return {node_.inputs, node_.outputs, {}, true}; }

  void run(void* const* data) override {
    void *from = data[node_.inputs[0]], *to = data[node_.outputs[0]];
    if (from != to) std::memcpy(to, from, graph_.output(node_).bytes());
  }
};

// This replaces XNNPACK's concatenation, which cannot take an input that is empty in some runs.
class Concat final : public Operator {
 public:
  using Operator::Operator;

  void reshape() override {
    const Shape& shape = graph_.output(node_).shape;
    const int64_t axis = node_.first[0];
    rows_ = count({shape.begin(), (axis < 0 ? shape.end() : shape.begin()) + axis});
    widths_.clear();
    for (ValueId id : node_.inputs) widths_.push_back(graph_.values[id].bytes() / rows_);
  }

  void run(void* const* data) override {
    const size_t width = graph_.output(node_).bytes() / rows_;
    session_.parallel_for_tiles(rows_, (16 << 10) / width + 1, [&](size_t first, size_t rows) {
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

// Transposes NCHW to NHWC. XNNPACK's transpose uses square tiles, which three channels cannot fill.
template <class T>
class Interleave final : public Operator {
 public:
  using Operator::Operator;

  void run(void* const* data) override {
    const Shape& shape = graph_.input(node_).shape;
    const size_t channels = shape[1], height = shape[2], width = shape[3], plane = height * width;
    session_.parallel_for(shape[0] * height, [&](size_t row, size_t) {
      const T* in = static_cast<const T*>(data[node_.inputs[0]]) + row / height * channels * plane +
                    row % height * width;
      T* out = static_cast<T*>(data[node_.outputs[0]]) + row * width * channels;
      // A constant number of channels makes the copy several times faster.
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

bool is_rgb_to_nhwc(const Graph& graph, const Node& node) {
  const Shape& shape = graph.input(node).shape;
  return node.op == Op::kTranspose && node.first == std::vector<int64_t>{0, 2, 3, 1} &&
         shape.size() == 4 && shape[1] == 3 && graph.input(node).type != xnn_datatype_fp16;
}

}  // namespace

std::unique_ptr<Operator> make_alias(Session& session, const Graph& graph, const Node& node) {
  return std::make_unique<Copy>(session, graph, node);
}

std::unique_ptr<Operator> make_data_movement(Session& session, const Graph& graph,
                                             const Node& node) {
  if (node.op == Op::kReshape || node.op == Op::kCopy) return make_alias(session, graph, node);
  if (node.op == Op::kConcat) return std::make_unique<Concat>(session, graph, node);
  if (!is_rgb_to_nhwc(graph, node)) return nullptr;
  if (graph.input(node).element_size() == 1) {
    return std::make_unique<Interleave<uint8_t>>(session, graph, node);
  }
  return std::make_unique<Interleave<float>>(session, graph, node);
}

}  // namespace depute::xnnpack
