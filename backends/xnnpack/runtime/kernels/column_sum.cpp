// Sums and means over dims that are not the last ones, such as a global average pool in NHWC.
//
// XNNPACK adds such terms one after another in fp32, so its error grows with their number: it is
// 0.2% for a flat 512x512 image. This adds short blocks in fp32, and the blocks' sums in double.
#include <array>

#include "kernels.hpp"
#include "library/library.hpp"

namespace depute::xnnpack {
namespace {

class ColumnSum final : public Operator {
 public:
  ColumnSum(Session& session, const Graph& graph, const Node& node)
      : Operator(session, graph, node), short_sum_(make_xnnpack_operator(session, graph, node)) {}

  bool reshapes_after_fusion() const override { return true; }

  void reshape() override {
    const Shape& shape = graph_.input(node_).shape;
    const auto is_reduced = [&](size_t dim) {
      return std::any_of(node_.first.begin(), node_.first.end(),
                         [&](int64_t axis) { return (axis + shape.size()) % shape.size() == dim; });
    };
    // XNNPACK sums the last dims accurately, so count only the terms before a dim that is kept.
    size_t terms = 1, in_sequence = 1;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (is_reduced(dim)) terms *= shape[dim];
      if (!is_reduced(dim) && shape[dim] > 1) in_sequence = terms;
    }
    is_long_ = in_sequence > kMaxShortSum && count(shape);
    if (!is_long_) return short_sum_->reshape();

    size_t dims = shape.size();
    for (columns_ = 1; !is_reduced(dims - 1); --dims) columns_ *= shape[dims - 1];
    rows_.assign(1, 0), terms_.assign(1, 0);
    for (size_t stride = columns_; dims--; stride *= shape[dims]) {
      HostVector<size_t>& offsets = is_reduced(dims) ? terms_ : rows_;
      const size_t inner = offsets.size();
      offsets.resize(inner * shape[dims]);
      for (size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + stride;
    }
  }

  void run(void* const* data) override {
    if (!is_long_) return short_sum_->run(data);
    const auto* in = static_cast<const float*>(data[node_.inputs[0]]);
    auto* out = static_cast<float*>(data[node_.outputs[0]]);
    const size_t tiles = ceil_div(columns_, kTile);
    session_.parallel_for(rows_.size() * tiles, [&](size_t task, size_t) {
      const size_t row = task / tiles, first = task % tiles * kTile;
      const float* from = in + rows_[row] + first;
      float* to = out + row * columns_ + first;
      // With a constant width, the compiler keeps the sums in registers.
      if (first + kTile <= columns_)
        return add_up(from, to, std::integral_constant<size_t, kTile>());
      add_up(from, to, columns_ - first);
    });
  }

 private:
  // Over this many terms, XNNPACK's error stays under 1e-5 of the sum.
  static constexpr size_t kMaxShortSum = 1024;
  // A task sums `kTile` adjacent columns, in blocks of `kBlock` terms.
  static constexpr size_t kTile = 16, kBlock = 32;

  template <class Width>
  void add_up(const float* in, float* out, Width width) const {
    std::array<double, kTile> totals = {};
    for (size_t start = 0; start < terms_.size(); start += kBlock) {
      std::array<float, kTile> sums = {};
      for (size_t i = start; i < std::min(start + kBlock, terms_.size()); ++i) {
        for (size_t c = 0; c < width; ++c) sums[c] += in[terms_[i] + c];
      }
      for (size_t c = 0; c < width; ++c) totals[c] += sums[c];
    }
    const double divisor = node_.function == xnn_reduce_mean ? terms_.size() : 1;
    for (size_t c = 0; c < width; ++c) out[c] = totals[c] / divisor;
  }

  const std::unique_ptr<Operator> short_sum_;
  bool is_long_ = false;
  // The output is a matrix with `columns_` columns. Its element (row, c) is the sum over all i of
  // the input's element `rows_[row] + terms_[i] + c`.
  size_t columns_ = 0;
  HostVector<size_t> rows_, terms_;
};

}  // namespace

std::unique_ptr<Operator> make_column_sum(Session& session, const Graph& graph, const Node& node) {
  if (node.op != Op::kReduce || graph.input(node).type != xnn_datatype_fp32) return nullptr;
  return std::make_unique<ColumnSum>(session, graph, node);
}

}  // namespace depute::xnnpack
