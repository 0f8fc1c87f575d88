// Computes 3x3 convolutions with stride 1 by Winograd's F(4x4, 3x3), in fp32 or int8.
//
// Each 6x6 input tile and each 3x3 filter is transformed to 36 values. That gives 36 independent
// GEMMs, called planes, with a row per tile and K equal to the input channels. Their sums are
// transformed to 4x4 output tiles. The layer falls back to the direct GEMM whenever Winograd would
// be slower, lose accuracy, overflow its integer sums, or spread NaN.
#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "direct_gemm.hpp"
#include "winograd_outliers.hpp"

namespace depute::xnnpack {
namespace {

class Winograd final : public BlockedGemm {
 public:
  Winograd(Session& session, const Graph& graph, const Node& node,
           const WinogradMicrokernels& microkernels, std::unique_ptr<DirectGemm> direct)
      : BlockedGemm(session, graph, node), micro_(microkernels), direct_(std::move(direct)) {}

  void reshape() override {
    BlockedGemm::reshape();
    direct_->set_is_fallback(pays_off_);
    direct_->reshape();
  }
  ScratchSize scratch_size() const override {
    if (!pays_off_) return direct_->scratch_size();
    const ScratchSize few = {count({size_t(few_tiles_), size_t(tile_size()), sizeof(Group32)})};
    const size_t pixels = count(graph_.input(node_).shape) / channels();
    const ScratchSize magnitudes = {0, micro_.magnitudes ? count({pixels, sizeof(float)}) : 0};
    return direct_->scratch_size()
        .at_least(few_tiles_ ? few : BlockedGemm::scratch_size())
        .at_least(magnitudes);
  }
  bool runs_by_pixels() const override { return false; }

  void run(void* const* data) override {
    const Operands tensors = operands(data);
    direct_->set_output(output_);
    if (pays_off_ && sums_fit() && keeps_accuracy(tensors)) {
      finite_ = true;
      few_tiles_ ? run_few_tiles(tensors) : run_all(tensors);
      // The transforms spread NaN and infinity over a tile, and can overflow where a direct sum
      // does not. In those cases the direct GEMM computes the layer again.
      if (finite_) return;
    }
    direct_->run_all(tensors);
  }

 private:
  // Two limits in 4-byte units: on transformed weights that are packed once and kept, and on the
  // transformed input tiles that `run_few_tiles` processes at a time.
  static constexpr int64_t kMaxPrepacked = 200 << 10, kMaxFewTilesSize = 150 << 10;
  static constexpr int64_t kMaxFewTiles = 32;

  Blocking choose_blocking() override {
    const Shape& shape = graph_.output(node_).shape;
    const int64_t tiles = shape[0] * ceil_div(shape[1], kTileSide) * ceil_div(shape[2], kTileSide);
    const int64_t k_size = ceil_div(channels(), micro_.kr), columns = shape[3];
    const bool prepacks = kPlanes * k_size * columns <= kMaxPrepacked;
    const bool few =
        !prepacks && channels() % (kCacheLine * micro_.kr) == 0 && tiles <= micro_.few_tiles;
    const int64_t fitting =
        std::clamp(kMaxFewTilesSize / (kPlanes * k_size), micro_.batch_tiles, kMaxFewTiles);
    few_tiles_ = few ? std::min(tiles, fitting) : 0;
    // Transforming the weights in each run costs about as much as a few more tiles.
    const int64_t multiplications = kPlanes * (tiles + (prepacks ? 1 : few ? 3 : 8));
    pays_off_ = micro_.cost * multiplications < 9 * count(shape) / columns;
    plane_stride_ = round_up(k_size, 16) | 16;
    const int64_t kc = std::min<int64_t>(k_size, prepacks ? 256 : 64);
    Blocking blocking = {tiles, columns, k_size, prepacks ? 24 : 64, kc, prepacks && pays_off_};
    blocking.packed_a_stride = kPlanes * plane_stride_ + 16;
    blocking.sums_stride = kPlanes * kNC + 16;
    blocking.planes = kPlanes;
    return blocking;
  }

  // Whether the int8 sums are exact. The check reads all weights, so it is put off until the first
  // run.
  bool sums_fit() {
    if (!micro_.sums_fit) return true;
    const Weights all = {constant<char>(1), blocking_.columns, 9 * channels(), 9 * channels()};
    if (!sums_fit_) sums_fit_ = micro_.sums_fit(all, in_zero());
    return *sums_fit_;
  }

  bool keeps_accuracy(const Operands& operands) {
    if (!micro_.magnitudes) return true;
    if (scales_.empty())
      scales_ = channel_scales(constant<float>(1), 9 * blocking_.columns, channels());
    float* const scratch = reinterpret_cast<float*>(session_.shared_scratch());
    return !has_outlier(session_, micro_, input(operands.in), graph_.input(node_).shape[0],
                        scales_.data(), scratch);
  }

  void pack_a(const Operands& operands, int64_t row, int64_t rows, Group32* to) override {
    micro_.transform_input(input(operands.in), row, in_zero(),
                           {to, rows, blocking_.packed_a_stride, plane_stride_, kCacheLine});
  }

  Weights weights(const WeightBlock& block) const {
    const int64_t stride = 9 * channels(), first = block.k * micro_.kr;
    return {constant<char>(1) + (block.column * stride + first) * element_bytes(), block.columns,
            std::min(block.k_size * micro_.kr, channels() - first), stride};
  }
  void pack_b(const WeightBlock& block, Group32* to) const override {
    micro_.transform_weights(weights(block), to, block.packed_size);
  }
  PrefetchRange weights_range(const WeightBlock& block) const override {
    return {static_cast<const char*>(weights(block).data), 9 * block.columns,
            channels() * element_bytes()};
  }

  void multiply(const Operands& operands, const BlockWork& work) override {
    const WeightBlock& block = work.block;
    const int64_t stride = blocking_.sums_stride, share = work.prefetch.rows / kPlanes + 1;
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      Group32* sums = work.sums + plane * kNC;
      const Group32* packed_b = work.packed_b + plane * block.packed_size;
      const Group32* a = work.packed_a + plane * plane_stride_ + block.k;
      Gemm p = {work.rows, block.columns, block.k_size, a, blocking_.packed_a_stride,
                packed_b,  sums,          stride};
      p.epilogue.residual = block.k ? reinterpret_cast<float*>(sums) : nullptr;
      const int64_t assigned = std::min(plane * share, work.prefetch.rows);
      p.prefetch = {work.prefetch.data + assigned * work.prefetch.stride,
                    std::min(share, work.prefetch.rows - assigned), work.prefetch.stride};
      // Prefetch only the next plane. All planes of the next block would evict the current block.
      if (blocking_.prepacks) {
        p.prefetch = {reinterpret_cast<const char*>(packed_b + block.packed_size), block.columns,
                      block.k_size * int64_t(sizeof(Group32))};
      }
      micro_.multiply(p);
    }
    if (block.k + block.k_size < blocking_.k_size) return;
    write_output(operands, work.row, {work.sums, work.rows, stride, kNC, kCacheLine}, block);
  }

  void write_output(const Operands& operands, int64_t tile, const Planes& sums,
                    const WeightBlock& block) {
    const Gemm direct = direct_->epilogue_for(operands, block.column, block.columns);
    if (!micro_.transform_output(input(nullptr), tile, sums, direct)) finite_ = false;
  }

  // Runs a layer with a small image and large weights. The weights are transformed in registers as
  // they are used. Each thread transforms the input for itself, which is faster than reading
  // another core's result.
  void run_few_tiles(const Operands& operands) {
    const int64_t threads = session_.host->threads, blocks = ceil_div(blocking_.rows, few_tiles_);
    const int64_t lines = ceil_div(blocking_.columns, kCacheLine),
                  parts = blocks % threads ? lines : 1;
    each_task(blocks * parts, [&](size_t task, size_t thread) {
      const int64_t block = task / parts, part = task % parts;
      const int64_t first = split_point(blocking_.rows, 1, block, blocks);
      const bool transforms = must_pack_a(thread, first);
      const int64_t tiles = split_point(blocking_.rows, 1, block + 1, blocks) - first;
      const int64_t count = ceil_div(tiles, micro_.batch_tiles);
      const auto start = [&](int64_t batch) { return split_point(tiles, 1, batch, count); };
      Planes batches[kMaxFewTiles];
      for (int64_t g = 0; g < count; ++g) {
        Group32* data =
            reinterpret_cast<Group32*>(session_.scratch(thread)) + start(g) * tile_size();
        const int64_t size = start(g + 1) - start(g), plane = size * kCacheLine;
        batches[g] = {data, size, kCacheLine, plane, kPlanes * plane};
        if (transforms)
          micro_.transform_input(input(operands.in), first + start(g), in_zero(), batches[g]);
      }
      for (int64_t line = split_point(lines, 1, part, parts);
           line < split_point(lines, 1, part + 1, parts); ++line) {
        multiply_line(operands, first, batches, count, line * kCacheLine);
      }
    });
  }

  void multiply_line(const Operands& operands, int64_t tile, const Planes* batches, int64_t count,
                     int64_t column) {
    const int64_t k_size = blocking_.k_size;
    const WeightBlock block = {column, std::min(kCacheLine, blocking_.columns - column), 0, k_size};
    micro_.multiply_few_tiles(batches, count, weights(block));
    for (int64_t g = 0; g < count; tile += batches[g++].tiles) {
      Planes sums = batches[g];
      sums.data += k_size / kCacheLine * sums.line_stride;
      write_output(operands, tile, sums, block);
    }
  }

  int64_t channels() const { return node_.window.group_inputs; }
  int64_t element_bytes() const { return graph_.input(node_).element_size(); }
  int32_t in_zero() const { return graph_.input(node_).quantization.zero_point; }
  int64_t tile_size() const { return kPlanes * (blocking_.k_size + kCacheLine); }

  const WinogradMicrokernels& micro_;
  const std::unique_ptr<DirectGemm> direct_;
  int64_t plane_stride_ = 0;
  // The number of tiles per block if `run_few_tiles` is used, and otherwise 0.
  int64_t few_tiles_ = 0;
  bool pays_off_ = false;
  std::optional<bool> sums_fit_;
  HostVector<float> scales_;
  std::atomic<bool> finite_ = true;
};

}  // namespace

// Winograd needs at least 16 channels. With fewer, the transforms cost more than they save.
bool suits_winograd(const Session& session, const Node& node) {
  if (!session.settings.winograd) return false;
  const Window &w = node.window, plain;
  return node.op == Op::kConv && w.kernel[0] == 3 && w.kernel[1] == 3 && w.stride == plain.stride &&
         w.dilation == plain.dilation && w.group_inputs >= 16 && w.group_outputs >= 16;
}

std::unique_ptr<Operator> with_winograd(Session& session, const Graph& graph, const Node& node,
                                        const WinogradMicrokernels& microkernels,
                                        std::unique_ptr<DirectGemm> direct) {
  if (!microkernels.multiply || !suits_winograd(session, node)) return direct;
  return std::make_unique<Winograd>(session, graph, node, microkernels, std::move(direct));
}

}  // namespace depute::xnnpack
