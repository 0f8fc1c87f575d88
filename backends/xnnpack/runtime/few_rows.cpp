// An fp32 linear with few rows, as the weights times the transposed input.
//
// The kernel packs one side and reads the other where it lies. Here packing the weights would take
// as long as their products, so the input is packed, and they stream from memory as they are.
#include "float_product.hpp"

namespace depute::xnnpack {
namespace {

class FewRows final : public FloatProduct {
 public:
  using FloatProduct::FloatProduct;

  Room room() const override {
    if (!are_few()) return FloatProduct::room();
    constexpr size_t kLineBytes = kMostRows * sizeof(float);
    return FloatProduct::room().at_least(
        {kColumns * kLineBytes, count({size_t(layout_.depth), kLineBytes})});
  }

  void run(void* const* data) override {
    if (!are_few()) return FloatProduct::run(data);
    const Operands given = operands(data);
    const int64_t threads = session_.host->threads, depth = layout_.depth,
                  columns = layout_.columns;
    Word* const packed = reinterpret_cast<Word*>(session_.room(threads));
    for (int64_t k = 0; k < depth; k += layout_.block_depth) {
      const int64_t length = std::min(layout_.block_depth, depth - k);
      floats_.products.pack({static_cast<const float*>(given.in) + k, layout_.rows, length, depth},
                            packed + k * kMostRows);
    }
    const int64_t parts =
        std::min(round_up(ceil_div(columns, kColumns), threads), ceil_div(columns, kLeastColumns));
    session_.in_parallel(parts, [&](size_t part, size_t thread) {
      const int64_t column = cut(columns, kLeastColumns, part, parts);
      const Piece piece = {
          column, cut(columns, kLeastColumns, part + 1, parts) - column, 0, depth, 0, 0};
      run_columns(given, packed, piece, reinterpret_cast<float*>(session_.room(thread)));
    });
  }

 private:
  // With more rows, the two ways are as fast. The columns are whole tiles, and whole vectors.
  static constexpr int64_t kMostRows = 32, kColumns = 48;

  bool are_few() const { return packs_in_each_run() && layout_.rows <= kMostRows; }

  void run_columns(const Operands& given, const Word* packed, const Piece& piece, float* sums) {
    const int64_t depth = piece.depth, step = depth * sizeof(float);
    const Word* weights = constant<Word>(1) + piece.column * depth;
    for (int64_t k = 0; k < depth; k += layout_.block_depth) {
      const int64_t length = std::min(layout_.block_depth, depth - k);
      const Word* next = weights + (k + length < depth ? k + length : piece.columns * depth);
      const Ahead ahead = {reinterpret_cast<const char*>(next), piece.columns, step};
      const Ending unfinished = {nullptr, k ? sums : nullptr, -INFINITY, INFINITY};
      floats_.products.multiply({piece.columns,
                                 layout_.rows,
                                 length,
                                 weights + k,
                                 depth,
                                 packed + k * kMostRows,
                                 sums,
                                 kMostRows,
                                 unfinished,
                                 {},
                                 ahead});
    }
    floats_.finish_transposed(ending(given, piece.column, piece.columns), sums, kMostRows);
  }
};

}  // namespace

std::unique_ptr<Step> make_few_rows(Session& session, const Graph& graph, const Node& node) {
  return std::make_unique<FewRows>(session, graph, node);
}

}  // namespace depute::xnnpack
