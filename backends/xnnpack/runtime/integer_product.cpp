// Linears and convolutions with integer weights, whose input is int8 or is quantized row by row.
#include "direct_product.hpp"
#include "requantize.hpp"

namespace depute::xnnpack {
namespace {

class IntegerProduct final : public DirectProduct {
 public:
  IntegerProduct(Session& session, const Graph& graph, const Node& node)
      : DirectProduct(session, graph, node),
        block_(graph.input(node, 1).quantization.block_size),
        integers_(block_                                 ? routines().nibbles
                  : !node.dynamic_dims && in_zero() == 0 ? routines().rectified
                                                         : routines().integers) {}

 private:
  Layout lay_out() override {
    const size_t columns = graph_.output(node_).shape.back();
    length_ = count(graph_.input(node_, 1).shape) / columns;
    if (block_ && !block_scales_) find_block_scales();
    if (!block_ && scales_.empty()) {
      scales_.resize(columns + kLeastColumns);
      for (size_t i = 0; i < columns; ++i) scales_[i] = sum_scale(graph_, node_, i);
      if (node_.inputs.size() < 3) no_bias_.resize(scales_.size());
    }
    const int64_t depth = ceil_div(length_, integers_.products.per_word);
    const int64_t lines = ceil_div(depth, kLineWords);
    const int64_t words = integers_.survey_rows ? lines * (kLineWords + 1) + 5 : depth;
    // A gathered row starts with its scale.
    Layout layout = pixel_layout(depth, depth, words + (node_.dynamic_dims ? kHeader : 0));
    if (block_) layout.spare_lines += length_ / kNibbleBlock;
    return layout;
  }

  void find_block_scales() {
    const depute_bytes given = graph_.input(node_, 1).quantization.scales;
    block_scales_ = static_cast<const uint16_t*>(given.data);
    if (block_ == kNibbleBlock) return;
    for (size_t i = 0; i < given.size / sizeof(uint16_t); ++i) {
      repeated_.insert(repeated_.end(), block_ / kNibbleBlock, block_scales_[i]);
    }
    repeated_.resize(repeated_.size() + DEPUTE_OVERREAD);
    block_scales_ = repeated_.data();
  }

  void gather(const Operands& operands, int64_t row, int64_t rows, Word* to) override {
    const int64_t step = layout_.gathered_step;
    Rescaling zeros = {};
    if (node_.dynamic_dims) {
      const float* in = static_cast<const float*>(operands.in) + row * length_;
      for (int64_t i = 0; i < rows; ++i) {
        const RowScale scale =
            integers_.quantize_row(in + i * length_, length_, to + i * step + kHeader);
        std::memcpy(to + i * step, &scale, sizeof(scale));
      }
      zeros.rows = to, to += kHeader;
    } else {
      zeros.in_zero = in_zero();
      integers_.products.gather(windows(operands.in), row, rows, zeros.in_zero, to, step);
    }
    if (integers_.survey_rows && (layout_.keeps_weights || packs_in_each_run())) {
      integers_.survey_rows(to, rows, step, length_, zeros);
    }
  }

  Weights weights(const Piece& piece) const {
    const int64_t step = block_ ? length_ / 2 : length_;
    return {constant<int8_t>(1) + piece.column * step, piece.columns, length_, step,
            block_ ? block_scales_ + piece.column * length_ / kNibbleBlock : nullptr};
  }
  void pack(const Piece& piece, Word* to) const override {
    integers_.products.pack(weights(piece), to);
  }
  Ahead source(const Piece& piece) const override {
    return {static_cast<const char*>(weights(piece).data), piece.columns, weights(piece).step};
  }

  Product product(const Operands& operands, const Block& block) const override {
    const Piece& piece = block.piece;
    const int64_t at = block.row * operands.out_step + piece.column;
    Product p = {block.rows,
                 piece.columns,
                 piece.depth,
                 block.gathered,
                 layout_.gathered_step,
                 block.packed,
                 nullptr,
                 operands.out_step,
                 {},
                 {},
                 block.ahead};
    if (!block_) p.rescaling.scales = &scales_[piece.column];
    if (node_.dynamic_dims) {
      const auto offset = [](const float* data, int64_t by) { return data ? data + by : nullptr; };
      p.rescaling.rows = p.in;
      p.in += kHeader;
      p.out = static_cast<float*>(operands.out) + at;
      p.ending = {offset(constant<float>(2), piece.column),
                  offset(static_cast<const float*>(operands.addend), at), outcome_.low,
                  outcome_.high};
    } else {
      const Quantization& result = graph_.output(node_).quantization;
      p.rescaling.bias = (no_bias_.empty() ? constant<int32_t>(2) : no_bias_.data()) + piece.column;
      p.rescaling.in_zero = in_zero(), p.rescaling.out_zero = result.zero_point;
      p.out = static_cast<int8_t*>(operands.out) + at;
      p.ending.low = steps_from_zero(outcome_.low, result);
      p.ending.high = steps_from_zero(outcome_.high, result);
      if (operands.addend) end_with_sum(p, static_cast<const int8_t*>(operands.addend) + at);
    }
    return p;
  }

  void multiply(const Operands& operands, const Block& block) override {
    const Product p = product(operands, block);
    block.packed ? integers_.products.multiply(p)
                 : integers_.products.dots(p, weights(block.piece));
  }

  void end_with_sum(Product& p, const int8_t* addend) const {
    const Quantization &own = graph_.output(node_).quantization,
                       &other = graph_.values[outcome_.addend].quantization,
                       &sum = graph_.values[outcome_.result].quantization;
    p.rescaling.addition = {
        addend,       other.zero_point, other.scale / sum.scale, own.scale / sum.scale,
        p.ending.low, p.ending.high};
    p.rescaling.out_zero = sum.zero_point;
    p.ending.low = -128 - sum.zero_point, p.ending.high = 127 - sum.zero_point;
  }

  // Once unsigned.
  int32_t in_zero() const { return uint8_t(graph_.input(node_).quantization.zero_point) ^ 0x80; }

  static constexpr int64_t kHeader = 16;

  // Of 4-bit weights; otherwise 0.
  const int64_t block_;
  const IntegerRoutines& integers_;
  // The number of weights in a column.
  int64_t length_ = 0;
  HostVector<float> scales_;
  HostVector<int32_t> no_bias_;
  // One for each kNibbleBlock weights: the file's, or those of larger blocks repeated.
  const uint16_t* block_scales_ = nullptr;
  HostVector<uint16_t> repeated_;
};

}  // namespace

std::unique_ptr<Step> make_integer_product(Session& session, const Graph& graph, const Node& node) {
  if (!routines().integers.quantize_row || !is_plain_product(graph, node)) return nullptr;
  const Value& weights = graph.input(node, 1);
  const bool by_rows = node.op == Op::kFullyConnected && node.dynamic_dims == 1;
  const bool int8 =
      is_symmetric_int8(weights) && (by_rows || graph.input(node).type == xnn_datatype_qint8);
  // XNNPACK's AVX-512 kernel for these gives a wrong last row when there are three.
  const bool int4 = by_rows && weights.type == xnn_datatype_qbint4 &&
                    weights.quantization.block_size % kNibbleBlock == 0;
  if (!int8 && !int4) return nullptr;
  return with_winograd(session, graph, node, routines().int8_winograd,
                       std::make_unique<IntegerProduct>(session, graph, node));
}

}  // namespace depute::xnnpack
