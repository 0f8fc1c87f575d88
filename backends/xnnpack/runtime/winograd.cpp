// 3x3 convolutions by Winograd's method.
#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "direct_product.hpp"
#include "outliers.hpp"

namespace depute::xnnpack {
namespace {

// Rows are tiles of 4x4 pixels.
class Winograd final : public Blocked {
 public:
  Winograd(Session& session, const Graph& graph, const Node& node, const WinogradRoutines& routines,
           std::unique_ptr<DirectProduct> direct)
      : Blocked(session, graph, node), routines_(routines), direct_(std::move(direct)) {}

  void reshape() override {
    Blocked::reshape();
    direct_->set_in_reserve(repays_);
    direct_->reshape();
  }
  Room room() const override {
    if (!repays_) return direct_->room();
    const Room few = {count({size_t(few_tiles_), size_t(tile_words()), sizeof(Word)})};
    const size_t pixels = count(graph_.input(node_).shape) / channels();
    const Room magnitudes = {0, routines_.magnitudes ? count({pixels, sizeof(float)}) : 0};
    return direct_->room().at_least(few_tiles_ ? few : Blocked::room()).at_least(magnitudes);
  }
  bool runs_by_pixels() const override { return false; }

  void run(void* const* data) override {
    const Operands given = operands(data);
    direct_->set_outcome(outcome_);
    if (repays_ && sums_fit() && keeps_accuracy(given)) {
      finite_ = true;
      few_tiles_ ? run_few_tiles(given) : run_all(given);
      // The transforms spread NaN and infinity over a tile, and can overflow where a sum does not.
      if (finite_) return;
    }
    direct_->run_all(given);
  }

 private:
  // In words, of the weights' planes and of a block of few tiles.
  static constexpr int64_t kMostKept = 200 << 10, kMostInBlock = 150 << 10;
  static constexpr int64_t kMostFewTiles = 32;

  Layout lay_out() override {
    const Shape& shape = graph_.output(node_).shape;
    const int64_t tiles = shape[0] * ceil_div(shape[1], kTileSide) * ceil_div(shape[2], kTileSide);
    const int64_t depth = ceil_div(channels(), routines_.per_word), columns = shape[3];
    const bool keeps = kPlanes * depth * columns <= kMostKept;
    const bool few = !keeps && channels() % (kLineWords * routines_.per_word) == 0 &&
                     tiles <= routines_.few_tiles;
    const int64_t fitting =
        std::clamp(kMostInBlock / (kPlanes * depth), routines_.group_tiles, kMostFewTiles);
    few_tiles_ = few ? std::min(tiles, fitting) : 0;
    // Transforming the weights in each run costs about as much as a few more tiles.
    const int64_t products = kPlanes * (tiles + (keeps ? 1 : few ? 3 : 8));
    repays_ = routines_.cost * products < 9 * count(shape) / columns;
    plane_step_ = round_up(depth, 16) | 16;
    const int64_t block_depth = std::min<int64_t>(depth, keeps ? 256 : 64);
    return {tiles,
            columns,
            depth,
            keeps ? 24 : 64,
            block_depth,
            keeps && repays_,
            kPlanes * plane_step_ + 16,
            kPlanes * kGroupColumns + 16,
            kPlanes};
  }

  // It reads all the weights, so it waits for the first run.
  bool sums_fit() {
    if (!routines_.sums_fit) return true;
    const Weights all = {constant<char>(1), layout_.columns, 9 * channels(), 9 * channels()};
    if (!sums_fit_) sums_fit_ = routines_.sums_fit(all, in_zero());
    return *sums_fit_;
  }

  bool keeps_accuracy(const Operands& operands) {
    if (!routines_.magnitudes) return true;
    float* const scratch = reinterpret_cast<float*>(session_.room(session_.host->threads));
    return !has_outlier(session_, routines_, windows(operands.in), graph_.input(node_).shape[0],
                        scratch);
  }

  void gather(const Operands& operands, int64_t row, int64_t rows, Word* to) override {
    routines_.tiles_to_planes(windows(operands.in), row, in_zero(),
                              {to, rows, layout_.gathered_step, plane_step_, kLineWords});
  }

  Weights weights(const Piece& piece) const {
    const int64_t step = 9 * channels(), first = piece.k * routines_.per_word;
    return {constant<char>(1) + (piece.column * step + first) * item_bytes(), piece.columns,
            std::min(piece.depth * routines_.per_word, channels() - first), step};
  }
  void pack(const Piece& piece, Word* to) const override {
    routines_.weights_to_planes(weights(piece), to, piece.words);
  }
  Ahead source(const Piece& piece) const override {
    return {static_cast<const char*>(weights(piece).data), 9 * piece.columns,
            channels() * item_bytes()};
  }

  void multiply(const Operands& operands, const Block& block) override {
    const Piece& piece = block.piece;
    const int64_t step = layout_.sums_step, share = block.ahead.rows / kPlanes + 1;
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      Word* sums = block.sums + plane * kGroupColumns;
      const Word* packed = block.packed + plane * piece.words;
      const int64_t fetched = std::min(plane * share, block.ahead.rows);
      Ahead ahead = {block.ahead.data + fetched * block.ahead.step,
                     std::min(share, block.ahead.rows - fetched), block.ahead.step};
      // All the planes of the next piece would push this one out of the cache.
      if (layout_.keeps_weights) {
        ahead = {reinterpret_cast<const char*>(packed + piece.words), piece.columns,
                 piece.depth * int64_t(sizeof(Word))};
      }
      routines_.multiply(
          {block.rows,
           piece.columns,
           piece.depth,
           block.gathered + plane * plane_step_ + piece.k,
           layout_.gathered_step,
           packed,
           sums,
           step,
           {nullptr, piece.k ? reinterpret_cast<float*>(sums) : nullptr, -INFINITY, INFINITY},
           {},
           ahead});
    }
    if (piece.k + piece.depth < layout_.depth) return;
    finish(operands, block.row, {block.sums, block.rows, step, kGroupColumns, kLineWords}, piece);
  }

  void finish(const Operands& operands, int64_t tile, const Planes& sums, const Piece& piece) {
    const Product ending = direct_->ending(operands, piece.column, piece.columns);
    if (!routines_.planes_to_tiles(windows(nullptr), tile, sums, ending)) {
      finite_ = false;
    }
  }

  // Each thread transforms the tiles for itself, which is quicker than reading another's.
  void run_few_tiles(const Operands& operands) {
    const int64_t threads = session_.host->threads, blocks = ceil_div(layout_.rows, few_tiles_);
    const int64_t lines = ceil_div(layout_.columns, kLineWords),
                  parts = blocks % threads ? lines : 1;
    each_task(blocks * parts, [&](size_t task, size_t thread) {
      const int64_t block = task / parts, part = task % parts,
                    first = cut(layout_.rows, 1, block, blocks);
      const bool gathers = must_gather(thread, first);
      const int64_t tiles = cut(layout_.rows, 1, block + 1, blocks) - first;
      const int64_t count = ceil_div(tiles, routines_.group_tiles);
      const auto start = [&](int64_t group) { return cut(tiles, 1, group, count); };
      Planes groups[kMostFewTiles];
      for (int64_t g = 0; g < count; ++g) {
        Word* data = reinterpret_cast<Word*>(session_.room(thread)) + start(g) * tile_words();
        const int64_t size = start(g + 1) - start(g), plane = size * kLineWords;
        groups[g] = {data, size, kLineWords, plane, kPlanes * plane};
        if (gathers)
          routines_.tiles_to_planes(windows(operands.in), first + start(g), in_zero(), groups[g]);
      }
      for (int64_t line = cut(lines, 1, part, parts); line < cut(lines, 1, part + 1, parts);
           ++line) {
        multiply_line(operands, first, groups, count, line * kLineWords);
      }
    });
  }

  void multiply_line(const Operands& operands, int64_t tile, const Planes* groups, int64_t count,
                     int64_t column) {
    const int64_t depth = layout_.depth;
    const Piece piece = {column, std::min(kLineWords, layout_.columns - column), 0, depth, 0, 0};
    routines_.multiply_few_tiles(groups, count, weights(piece));
    for (int64_t g = 0; g < count; tile += groups[g++].tiles) {
      Planes sums = groups[g];
      sums.data += depth / kLineWords * sums.line_step;
      finish(operands, tile, sums, piece);
    }
  }

  int64_t channels() const { return node_.window.group_inputs; }
  int64_t item_bytes() const { return graph_.input(node_).element_size(); }
  int32_t in_zero() const { return graph_.input(node_).quantization.zero_point; }
  int64_t tile_words() const { return kPlanes * (layout_.depth + kLineWords); }

  const WinogradRoutines& routines_;
  const std::unique_ptr<DirectProduct> direct_;
  int64_t plane_step_ = 0;
  // How many are in a block, if their weights are transformed as they are used; otherwise 0.
  int64_t few_tiles_ = 0;
  bool repays_ = false;
  std::optional<bool> sums_fit_;
  std::atomic<bool> finite_ = true;
};

// With few channels, the transforms cost more than they save.
bool suits_winograd(const Node& node) {
  const Window &w = node.window, plain;
  return node.op == Op::kConv && w.kernel[0] == 3 && w.kernel[1] == 3 && w.stride == plain.stride &&
         w.dilation == plain.dilation && w.group_inputs >= 16 && w.group_outputs >= 16;
}

}  // namespace

std::unique_ptr<Step> with_winograd(Session& session, const Graph& graph, const Node& node,
                                    const WinogradRoutines& routines,
                                    std::unique_ptr<DirectProduct> direct) {
  if (!session.allows_winograd || !routines.multiply || !suits_winograd(node)) return direct;
  return std::make_unique<Winograd>(session, graph, node, routines, std::move(direct));
}

}  // namespace depute::xnnpack
