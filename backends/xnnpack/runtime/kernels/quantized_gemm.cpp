// Runs linear layers and convolutions with 8-bit, 5-bit or 4-bit weights as GEMMs, on x86.
//
// A statically quantized int8 input goes through im2col, and the output is requantized to int8. An
// fp32 input is quantized dynamically, row by row, and the output is fp32. K is never split into
// blocks.
#include "direct_gemm.hpp"
#include "requantize.hpp"

namespace depute::xnnpack {
namespace {

class QuantizedGemm final : public DirectGemm {
 public:
  QuantizedGemm(Session& session, const Graph& graph, const Node& node)
      : DirectGemm(session, graph, node),
        int4_block_(graph.input(node, 1).quantization.block_size),
        bits_(graph.input(node, 1).has_fifth_bit ? 5
              : int4_block_                      ? 4
                                                 : 8),
        micro_(bits_ == 5                             ? microkernels().int5
               : bits_ == 4                           ? microkernels().int4
               : !node.dynamic_dims && in_zero() == 0 ? microkernels().int8_nonnegative
                                                      : microkernels().int8) {}

 private:
  Blocking choose_blocking() override {
    const size_t columns = graph_.output(node_).shape.back();
    length_ = count(graph_.input(node_, 1).shape) / columns;
    if (int4_block_ && !block_scales_) find_block_scales();
    if (!int4_block_ && scales_.empty()) {
      scales_.resize(columns + kColumnUnit);
      for (size_t i = 0; i < columns; ++i) scales_[i] = requantization_scale(graph_, node_, i);
      if (node_.inputs.size() < 3) no_bias_.resize(scales_.size());
    }
    const int64_t k_size = ceil_div(length_, micro_.gemm.kr);
    const int64_t lines = ceil_div(k_size, kCacheLine);
    // Without VNNI, `scan_rows` marks the inputs that could overflow an int16 sum. Its results
    // follow each packed row, and take up to five 32-bit groups plus one per cache line.
    const int64_t row_size = micro_.scan_rows ? lines * (kCacheLine + 1) + 5 : k_size;
    Blocking blocking =
        direct_blocking(k_size, k_size, row_size + (node_.dynamic_dims ? kHeader : 0));
    if (int4_block_) blocking.extra_panel_rows += length_ / kInt4Block;
    return blocking;
  }

  void find_block_scales() {
    const depute_bytes given = graph_.input(node_, 1).quantization.scales;
    block_scales_ = static_cast<const uint16_t*>(given.data);
    if (int4_block_ == kInt4Block) return;
    for (size_t i = 0; i < given.size / sizeof(uint16_t); ++i) {
      repeated_scales_.insert(repeated_scales_.end(), int4_block_ / kInt4Block, block_scales_[i]);
    }
    repeated_scales_.resize(repeated_scales_.size() + DEPUTE_OVERREAD);
    block_scales_ = repeated_scales_.data();
  }

  void pack_a(const Operands& operands, int64_t row, int64_t rows, Group32* to) override {
    const int64_t stride = blocking_.packed_a_stride;
    Requantization zeros = {};
    if (node_.dynamic_dims) {
      const float* in = static_cast<const float*>(operands.in) + row * length_;
      for (int64_t i = 0; i < rows; ++i) {
        const RowQuantization header =
            micro_.quantize_row(in + i * length_, length_, to + i * stride + kHeader);
        std::memcpy(to + i * stride, &header, sizeof(header));
      }
      zeros.rows = to, to += kHeader;
    } else {
      zeros.in_zero = in_zero();
      micro_.gemm.im2col(input(operands.in), row, rows, zeros.in_zero, to, stride);
    }
    if (micro_.scan_rows && (blocking_.prepacks || packs_in_each_run())) {
      micro_.scan_rows(to, rows, stride, length_, zeros);
    }
  }

  Weights weights(const WeightBlock& block) const {
    const int64_t stride = length_ * bits_ / 8;
    return {constant<int8_t>(1) + block.column * stride, block.columns, length_, stride,
            int4_block_ ? block_scales_ + block.column * length_ / kInt4Block : nullptr};
  }
  void pack_b(const WeightBlock& block, Group32* to) const override {
    micro_.gemm.pack_b(weights(block), to);
  }
  PrefetchRange weights_range(const WeightBlock& block) const override {
    return {static_cast<const char*>(weights(block).data), block.columns, weights(block).stride};
  }

  Gemm gemm_for(const Operands& operands, const BlockWork& work) const override {
    const WeightBlock& block = work.block;
    const int64_t at = work.row * operands.out_stride + block.column;
    Gemm p = {
        work.rows,     block.columns, block.k_size,        work.packed_a, blocking_.packed_a_stride,
        work.packed_b, nullptr,       operands.out_stride, work.prefetch};
    if (!int4_block_) p.requant.scales = &scales_[block.column];
    if (node_.dynamic_dims) {
      const auto offset = [](const float* data, int64_t by) { return data ? data + by : nullptr; };
      p.requant.rows = p.in;
      p.in += kHeader;
      p.out = static_cast<float*>(operands.out) + at;
      p.epilogue = {offset(constant<float>(2), block.column),
                    offset(static_cast<const float*>(operands.residual), at), output_.low,
                    output_.high, output_.activation};
    } else {
      const Quantization& result = graph_.output(node_).quantization;
      p.requant.bias = (no_bias_.empty() ? constant<int32_t>(2) : no_bias_.data()) + block.column;
      p.requant.in_zero = in_zero(), p.requant.out_zero = result.zero_point;
      p.out = static_cast<int8_t*>(operands.out) + at;
      p.epilogue.low = quantized_bound(output_.low, result);
      p.epilogue.high = quantized_bound(output_.high, result);
      if (operands.residual) fuse_residual(p, static_cast<const int8_t*>(operands.residual) + at);
    }
    return p;
  }

  void multiply(const Operands& operands, const BlockWork& work) override {
    const Gemm p = gemm_for(operands, work);
    work.packed_b ? micro_.gemm.multiply(p) : micro_.gemm.gemv(p, weights(work.block));
  }

  void fuse_residual(Gemm& p, const int8_t* residual) const {
    const Quantization &gemm = graph_.output(node_).quantization,
                       &added = graph_.values[output_.residual].quantization,
                       &sum = graph_.values[output_.result].quantization;
    p.requant.add = {
        residual,       added.zero_point, added.scale / sum.scale, gemm.scale / sum.scale,
        p.epilogue.low, p.epilogue.high};
    p.requant.out_zero = sum.zero_point;
    p.epilogue.low = -128 - sum.zero_point, p.epilogue.high = 127 - sum.zero_point;
  }

  // The input's zero point, after packing has added 128 to make the input unsigned.
  int32_t in_zero() const { return uint8_t(graph_.input(node_).quantization.zero_point) ^ 0x80; }

  // A dynamically quantized row starts with this many 32-bit groups, for its RowQuantization.
  static constexpr int64_t kHeader = 16;

  // How many 4-bit or 5-bit weights share a scale (0 for int8 weights), and the bits per weight.
  const int64_t int4_block_, bits_;
  const QuantizedMicrokernels& micro_;
  int64_t length_ = 0;
  HostVector<float> scales_;
  HostVector<int32_t> no_bias_;
  // One scale per kInt4Block weights. If the file's blocks are larger, their scales are repeated.
  const uint16_t* block_scales_ = nullptr;
  HostVector<uint16_t> repeated_scales_;
};

}  // namespace

std::unique_ptr<Operator> make_quantized_gemm(Session& session, const Graph& graph,
                                              const Node& node) {
  if (!session.settings.own_quantized || !is_plain_gemm(graph, node)) return nullptr;
  const Value& weights = graph.input(node, 1);
  const bool is_dynamic = node.op == Op::kFullyConnected && node.dynamic_dims == 1;
  const bool int8 =
      is_symmetric_int8(weights) && (is_dynamic || graph.input(node).type == xnn_datatype_qint8);
  // Blockwise 4-bit weights also use our kernel. Given three rows, XNNPACK's AVX-512 microkernel
  // computes the last row wrongly.
  const bool int4 = is_dynamic && weights.type == xnn_datatype_qbint4 &&
                    weights.quantization.block_size % kInt4Block == 0;
  if (!int8 && !int4) return nullptr;
  return with_winograd(session, graph, node, microkernels().int8_winograd,
                       std::make_unique<QuantizedGemm>(session, graph, node));
}

}  // namespace depute::xnnpack
