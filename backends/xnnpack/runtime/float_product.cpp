// fp32 linears and convolutions: directly, or by Winograd's method.
#include <algorithm>
#include <atomic>

#include "blocked.hpp"

namespace depute::xnnpack {
namespace {

class FloatProduct : public Blocked {
 public:
  using Blocked::Blocked;

  // For one that seldom runs.
  void keep_nothing() { may_keep_ = false; }
  void set_clamp(float low, float high) { low_ = low, high_ = high; }

 private:
  // A block of weights and the next then take half of a small second-level cache.
  static constexpr int64_t kMostDepth = 512;

  Layout lay_out() override {
    const int64_t depth = count(graph_.input(node_, 1).shape) / graph_.output(node_).shape.back();
    Layout layout = pixel_layout(depth, kMostDepth, is_pointwise() ? 0 : depth);
    layout.keeps_weights &= may_keep_;
    return layout;
  }

  void gather(const Operands& operands, int64_t row, int64_t rows, Word* to) override {
    floats_.products.gather(windows(operands.in), row, rows, 0, to, layout_.gathered_step);
  }

  Weights weights(const Piece& piece) const {
    return {constant<float>(1) + piece.column * layout_.depth + piece.k, piece.columns, piece.depth,
            layout_.depth};
  }
  void pack(const Piece& piece, Word* to) const override {
    floats_.products.pack(weights(piece), to);
  }
  Ahead source(const Piece& piece) const override {
    return {static_cast<const char*>(weights(piece).data), piece.columns,
            layout_.depth * int64_t(sizeof(float))};
  }

  Product product(const Operands& operands, const Block& block) const {
    const Piece& piece = block.piece;
    const int64_t step = block.gathered ? layout_.gathered_step : layout_.depth;
    const Word* in =
        block.gathered ? block.gathered : static_cast<const Word*>(operands.in) + block.row * step;
    const int64_t at = block.row * layout_.columns + piece.column;
    float* out = static_cast<float*>(operands.out) + at;
    Ending ending = {nullptr, out, -INFINITY, INFINITY};
    if (piece.k == 0) ending.addend = operands.addend ? operands.addend + at : nullptr;
    if (piece.k + piece.depth == layout_.depth) {
      const float* bias = constant<float>(2);
      ending.bias = bias ? bias + piece.column : nullptr;
      ending.low = low_, ending.high = high_;
    }
    return {block.rows, piece.columns,   piece.depth, in + piece.k, step,       block.packed,
            out,        layout_.columns, ending,      {},           block.ahead};
  }
  void multiply(const Operands& operands, const Block& block) override {
    const Product p = product(operands, block);
    block.packed ? floats_.products.multiply(p) : floats_.products.dots(p, weights(block.piece));
  }

  const FloatRoutines& floats_ = routines().floats;
  bool may_keep_ = true;
};

// Rows are tiles of 4x4 pixels.
class Winograd final : public Blocked {
 public:
  Winograd(Session& session, const Graph& graph, const Node& node)
      : Blocked(session, graph, node), direct_(session, graph, node) {
    direct_.keep_nothing();
  }

  void reshape() override {
    direct_.reshape();
    Blocked::reshape();
  }
  Room room() const override { return Blocked::room().at_least(direct_.room()); }
  bool runs_by_pixels() const override { return false; }

  void run(void* const* data) override {
    const Operands given = operands(data);
    finite_ = true;
    if (repays_) run_all(given);
    // The transforms spread NaN and infinity over a tile, and can overflow where a sum does not.
    if (repays_ && finite_) return;
    direct_.set_clamp(low_, high_);
    direct_.run_all(given);
  }

 private:
  // In words.
  static constexpr int64_t kMostKept = 200 << 10;

  Layout lay_out() override {
    const Shape& shape = graph_.output(node_).shape;
    const int64_t tiles = shape[0] * ceil_div(shape[1], kTileSide) * ceil_div(shape[2], kTileSide);
    const int64_t depth = node_.window.group_inputs, columns = shape[3];
    const bool keeps = kPlanes * depth * columns <= kMostKept;
    // Transforming the weights in each run costs about as much as a few more tiles.
    const int64_t products = kPlanes * (tiles + (keeps ? 1 : 8));
    repays_ = 1.2 * products < 9 * count(shape) / columns;
    plane_step_ = round_up(depth, 16) | 16;
    const int64_t block_depth = std::min<int64_t>(depth, keeps ? 256 : 64);
    return {tiles,
            columns,
            depth,
            keeps ? 24 : 64,
            block_depth,
            keeps,
            kPlanes * plane_step_ + 16,
            kPlanes * kGroupColumns + 16,
            kPlanes};
  }

  void gather(const Operands& operands, int64_t row, int64_t rows, Word* to) override {
    floats_.tiles_to_planes(windows(operands.in), row, rows, reinterpret_cast<float*>(to),
                            layout_.gathered_step, plane_step_);
  }

  Weights weights(const Piece& piece) const {
    const int64_t step = 9 * layout_.depth;
    return {constant<float>(1) + piece.column * step + piece.k, piece.columns, piece.depth, step};
  }
  void pack(const Piece& piece, Word* to) const override {
    floats_.weights_to_planes(weights(piece), reinterpret_cast<float*>(to), piece.words);
  }
  Ahead source(const Piece& piece) const override {
    return {static_cast<const char*>(weights(piece).data), 9 * piece.columns,
            layout_.depth * int64_t(sizeof(float))};
  }

  void multiply(const Operands& operands, const Block& block) override {
    const Piece& piece = block.piece;
    const int64_t step = layout_.sums_step, share = block.ahead.rows / kPlanes + 1;
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      float* sums = block.sums + plane * kGroupColumns;
      const Word* packed = block.packed + plane * piece.words;
      const int64_t fetched = std::min(plane * share, block.ahead.rows);
      Ahead ahead = {block.ahead.data + fetched * block.ahead.step,
                     std::min(share, block.ahead.rows - fetched), block.ahead.step};
      // All the planes of the next piece would push this one out of the cache.
      if (layout_.keeps_weights) {
        ahead = {reinterpret_cast<const char*>(packed + piece.words), piece.columns,
                 piece.depth * int64_t(sizeof(float))};
      }
      floats_.products.multiply({block.rows,
                                 piece.columns,
                                 piece.depth,
                                 block.gathered + plane * plane_step_ + piece.k,
                                 layout_.gathered_step,
                                 packed,
                                 sums,
                                 step,
                                 {nullptr, piece.k ? sums : nullptr, -INFINITY, INFINITY},
                                 {},
                                 ahead});
    }
    if (piece.k + piece.depth < layout_.depth) return;
    const auto column_of = [&](const float* row) { return row ? row + piece.column : nullptr; };
    const Ending ending = {column_of(constant<float>(2)), column_of(operands.addend), low_, high_};
    if (!floats_.planes_to_tiles(
            windows(nullptr), block.row, block.rows, block.sums, step, piece.columns, ending,
            static_cast<float*>(operands.out) + piece.column, layout_.columns)) {
      finite_ = false;
    }
  }

  const FloatRoutines& floats_ = routines().floats;
  FloatProduct direct_;
  int64_t plane_step_ = 0;
  bool repays_ = false;
  std::atomic<bool> finite_ = true;
};

// With few channels, the transforms cost more than they save.
bool suits_winograd(const Node& node) {
  const Window &w = node.window, plain;
  return node.op == Op::kConv && w.kernel[0] == 3 && w.kernel[1] == 3 && w.stride == plain.stride &&
         w.dilation == plain.dilation && w.group_inputs >= 16 && w.group_outputs >= 16;
}

}  // namespace

std::unique_ptr<Step> make_float_product(Session& session, const Graph& graph, const Node& node) {
  if (!is_plain_product(graph, node) || graph.input(node, 1).type != xnn_datatype_fp32) {
    return nullptr;
  }
  if (session.allows_winograd && suits_winograd(node)) {
    return std::make_unique<Winograd>(session, graph, node);
  }
  return std::make_unique<FloatProduct>(session, graph, node);
}

}  // namespace depute::xnnpack
