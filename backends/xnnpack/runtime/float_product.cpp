#include "float_product.hpp"

namespace depute::xnnpack {
namespace {

// A block of weights and the next then take 320 KiB, which a small second-level cache holds.
constexpr int64_t kMostDepth = 640;

}  // namespace

Blocked::Layout FloatProduct::lay_out() {
  const int64_t depth = count(graph_.input(node_, 1).shape) / graph_.output(node_).shape.back();
  return pixel_layout(depth, kMostDepth, is_pointwise(node_) ? 0 : depth);
}

void FloatProduct::gather(const Operands& operands, int64_t row, int64_t rows, Word* to) {
  floats_.products.gather(windows(operands.in), row, rows, 0, to, layout_.gathered_step);
}

Weights FloatProduct::weights(const Piece& piece) const {
  return {constant<float>(1) + piece.column * layout_.depth + piece.k, piece.columns, piece.depth,
          layout_.depth};
}

void FloatProduct::pack(const Piece& piece, Word* to) const {
  floats_.products.pack(weights(piece), to);
}

Ahead FloatProduct::source(const Piece& piece) const {
  return {static_cast<const char*>(weights(piece).data), piece.columns,
          layout_.depth * int64_t(sizeof(float))};
}

Product FloatProduct::product(const Operands& operands, const Block& block) const {
  const Piece& piece = block.piece;
  const int64_t step = block.gathered ? layout_.gathered_step : layout_.depth;
  const Word* in =
      block.gathered ? block.gathered : static_cast<const Word*>(operands.in) + block.row * step;
  const int64_t at = block.row * operands.out_step + piece.column;
  float* out = static_cast<float*>(operands.out) + at;
  Ending ending = {nullptr, out, -INFINITY, INFINITY};
  const auto* addend = static_cast<const float*>(operands.addend);
  if (piece.k == 0) ending.addend = addend ? addend + at : nullptr;
  if (piece.k + piece.depth == layout_.depth) {
    const float* bias = constant<float>(2);
    ending.bias = bias ? bias + piece.column : nullptr;
    ending.low = outcome_.low, ending.high = outcome_.high;
  }
  return {block.rows, piece.columns,     piece.depth, in + piece.k, step,       block.packed,
          out,        operands.out_step, ending,      {},           block.ahead};
}

void FloatProduct::multiply(const Operands& operands, const Block& block) {
  const Product p = product(operands, block);
  block.packed ? floats_.products.multiply(p) : floats_.products.dots(p, weights(block.piece));
}

std::unique_ptr<Step> make_float_product(Session& session, const Graph& graph, const Node& node) {
  if (!is_plain_product(graph, node) || graph.input(node, 1).type != xnn_datatype_fp32) {
    return nullptr;
  }
  if (is_pointwise(node)) return make_few_rows(session, graph, node);
  return with_winograd(session, graph, node, routines().floats.winograd,
                       std::make_unique<FloatProduct>(session, graph, node));
}

}  // namespace depute::xnnpack
