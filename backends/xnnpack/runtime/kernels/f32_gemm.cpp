// fp32 linear layers and convolutions as GEMMs. A pointwise layer reads its input in place, and any
// other convolution goes through im2col. Partial sums along K accumulate in the output tensor.
// On request, the operands are rounded to bfloat16 as they are packed.
#include <cstring>

#include "direct_gemm.hpp"

namespace depute::xnnpack {
namespace {

class F32Gemm : public DirectGemm {
 public:
  F32Gemm(Session& session, const Graph& graph, const Node& node)
      : DirectGemm(session, graph, node),
        length_(count(graph.input(node, 1).shape) / std::max<size_t>(rows_of_weights(), 1)),
        gemm_(session.settings.bf16 && length_ >= kMinBf16Length ? microkernels().bf16
                                                                 : f32_.gemm) {}

 protected:
  Gemm gemm_for(const Operands& operands, const BlockWork& work) const override {
    const WeightBlock& block = work.block;
    const int64_t stride = work.packed_a ? blocking_.packed_a_stride : blocking_.k_size;
    const Group32* in = work.packed_a;
    if (!in) in = static_cast<const Group32*>(operands.in) + work.row * stride;
    const int64_t at = work.row * operands.out_stride + block.column;
    float* out = static_cast<float*>(operands.out) + at;
    Gemm p = {work.rows,     block.columns, block.k_size,        in + block.k, stride,
              work.packed_b, out,           operands.out_stride, work.prefetch};
    const auto* residual = static_cast<const float*>(operands.residual);
    p.epilogue.residual = block.k > 0 ? out : residual ? residual + at : nullptr;
    if (block.k + block.k_size == blocking_.k_size) {
      const float* bias = constant<float>(2);
      p.epilogue.bias = bias ? bias + block.column : nullptr;
      p.epilogue.low = output_.low, p.epilogue.high = output_.high;
      p.epilogue.activation = output_.activation;
    }
    return p;
  }

  const F32Microkernels& f32_ = microkernels().f32;
  // The number of floats along K.
  const int64_t length_;
  // The largest block size along K (KC). With it, the current and the next block of weights take
  // 320 KiB, which fits a small L2 cache.
  static constexpr int64_t kMaxKC = 640;

 private:
  // With a shorter K, rounding the input takes longer than bfloat16 saves.
  static constexpr int64_t kMinBf16Length = 32;

  size_t rows_of_weights() const {
    if (node_.op == Op::kConv) return node_.window.group_outputs;
    const Shape& shape = graph_.input(node_, 1).shape;
    return shape.empty() ? 0 : shape[0];
  }

  Blocking choose_blocking() override {
    const int64_t k_size = ceil_div(length_, gemm_.kr);
    const bool reads_in_place = is_pointwise(node_) && gemm_.kr == 1;
    return direct_blocking(k_size, kMaxKC / gemm_.kr, reads_in_place ? 0 : k_size);
  }
  void pack_a(const Operands& operands, int64_t row, int64_t rows, Group32* to) override {
    const int64_t stride = blocking_.packed_a_stride;
    gemm_.im2col(input(operands.in), row, rows, 0, to, stride);
    // Zero the end of each bfloat16 row. The kernel reads past K, and a NaN there would spread.
    for (int64_t i = 0; gemm_.kr == 2 && i < rows; ++i) {
      std::memset(reinterpret_cast<uint16_t*>(to + i * stride) + length_, 0, 64);
    }
  }
  Weights weights(const WeightBlock& block) const {
    const int64_t first = block.k * gemm_.kr;
    return {constant<float>(1) + block.column * length_ + first, block.columns,
            std::min(block.k_size * gemm_.kr, length_ - first), length_};
  }
  void pack_b(const WeightBlock& block, Group32* to) const override {
    gemm_.pack_b(weights(block), to);
  }
  PrefetchRange weights_range(const WeightBlock& block) const override {
    return {static_cast<const char*>(weights(block).data), block.columns,
            length_ * int64_t(sizeof(float))};
  }
  void multiply(const Operands& operands, const BlockWork& work) override {
    const Gemm p = gemm_for(operands, work);
    work.packed_b ? gemm_.multiply(p) : gemm_.gemv(p, weights(work.block));
  }

  const GemmMicrokernels& gemm_;
};

// A pointwise layer. With few rows, packing the weights would take as long as multiplying by them.
// So this class then computes C^T = B^T * A^T: it packs the input, and reads the weights in place.
class FewRowsGemm final : public F32Gemm {
 public:
  using F32Gemm::F32Gemm;

  ScratchSize scratch_size() const override {
    if (!has_few_rows()) return F32Gemm::scratch_size();
    constexpr size_t kRowBytes = kMaxRows * sizeof(float);
    return F32Gemm::scratch_size().at_least(
        {kColumns * kRowBytes, count({size_t(length_), kRowBytes})});
  }

  void run(void* const* data) override {
    if (!has_few_rows()) return F32Gemm::run(data);
    const Operands tensors = operands(data);
    const int64_t threads = session_.host->threads, k_size = length_, columns = blocking_.columns;
    Group32* const packed_input = reinterpret_cast<Group32*>(session_.shared_scratch());
    for (int64_t k = 0; k < k_size; k += kc()) {
      const int64_t length = std::min(kc(), k_size - k);
      f32_.gemm.pack_b({static_cast<const float*>(tensors.in) + k, blocking_.rows, length, k_size},
                       packed_input + k * kMaxRows);
    }
    const int64_t parts =
        std::min(round_up(ceil_div(columns, kColumns), threads), ceil_div(columns, kColumnUnit));
    session_.parallel_for(parts, [&](size_t part, size_t thread) {
      const int64_t column = split_point(columns, kColumnUnit, part, parts);
      const int64_t end = split_point(columns, kColumnUnit, part + 1, parts);
      const WeightBlock block = {column, end - column, 0, k_size};
      run_columns(tensors, packed_input, block, reinterpret_cast<float*>(session_.scratch(thread)));
    });
  }

 private:
  // Above kMaxRows, transposing gains nothing. kColumns, the most weight columns in a task, is a
  // multiple of both the microkernel's tile height and the vector width.
  static constexpr int64_t kMaxRows = 32, kColumns = 48;

  bool has_few_rows() const { return packs_in_each_run() && blocking_.rows <= kMaxRows; }
  // The transposed GEMM always computes in fp32, even with bf16 on, so it has its own KC.
  int64_t kc() const { return round_up(ceil_div(length_, ceil_div(length_, kMaxKC)), 16); }

  void run_columns(const Operands& tensors, const Group32* packed_input, const WeightBlock& block,
                   float* sums) {
    const int64_t k_size = block.k_size, stride = k_size * sizeof(float);
    const Group32* weights = constant<Group32>(1) + block.column * k_size;
    for (int64_t k = 0; k < k_size; k += kc()) {
      const int64_t length = std::min(kc(), k_size - k);
      const Group32* next = weights + (k + length < k_size ? k + length : block.columns * k_size);
      Gemm p = {block.columns, blocking_.rows, length,
                weights + k,   k_size,         packed_input + k * kMaxRows,
                sums,          kMaxRows};
      p.prefetch = {reinterpret_cast<const char*>(next), block.columns, stride};
      p.epilogue.residual = k ? sums : nullptr;
      f32_.gemm.multiply(p);
    }
    f32_.transposed_epilogue(epilogue_for(tensors, block.column, block.columns), sums, kMaxRows);
  }
};

}  // namespace

std::unique_ptr<Operator> make_f32_gemm(Session& session, const Graph& graph, const Node& node) {
  if (!is_plain_gemm(graph, node) || graph.input(node, 1).type != xnn_datatype_fp32) return nullptr;
  if (!session.settings.own_kernels && !suits_winograd(session, node)) return nullptr;
  if (is_pointwise(node)) return std::make_unique<FewRowsGemm>(session, graph, node);
  return with_winograd(session, graph, node, microkernels().f32.winograd,
                       std::make_unique<F32Gemm>(session, graph, node));
}

}  // namespace depute::xnnpack
