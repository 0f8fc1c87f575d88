#include "activation.hpp"

#include <map>

namespace depute::xnnpack {
namespace {

// Runs a unary function on its own, when it was not fused with any neighbouring node.
class UnaryRows final : public Operator {
 public:
  using Operator::Operator;

  void run(void* const* data) override {
    constexpr size_t kTaskFloats = 4 << 10;
    const RowFunction function = *row_function(node_);
    const Shape& shape = graph_.output(node_).shape;
    const bool by_rows = function == RowFunction::kStandardize && !shape.empty();
    const int64_t width = by_rows ? shape.back() : 1;
    const auto* in = static_cast<const float*>(data[node_.inputs[0]]);
    auto* out = static_cast<float*>(data[node_.outputs[0]]);
    const size_t tile = ceil_div(kTaskFloats, width);
    session_.parallel_for_tiles(count(shape) / width, tile, [&](size_t row, int64_t rows) {
      const RowwiseOp::Input x = {in + row * width, width, false};
      microkernels().f32.rowwise(
          {function, rows, width, x, x, out + row * width, width, 0, 0, node_.scalar});
    });
  }
};

}  // namespace

std::optional<RowFunction> row_function(const Node& node) {
  using F = RowFunction;
  static const std::map<std::pair<Op, int>, F> kFunctions = {
      {{Op::kBinary, xnn_binary_add}, F::kAdd},
      {{Op::kBinary, xnn_binary_subtract}, F::kSubtract},
      {{Op::kBinary, xnn_binary_multiply}, F::kMultiply},
      {{Op::kBinary, xnn_binary_divide}, F::kDivide},
      {{Op::kUnary, xnn_unary_negate}, F::kNegate},
      {{Op::kUnary, xnn_unary_square}, F::kSquare},
      {{Op::kUnary, xnn_unary_square_root}, F::kSqrt},
      {{Op::kUnary, xnn_unary_reciprocal_square_root}, F::kRsqrt},
      {{Op::kUnary, xnn_unary_clamp}, F::kClamp},
      {{Op::kUnary, xnn_unary_exp}, F::kExp},
      {{Op::kUnary, xnn_unary_sine}, F::kSin},
      {{Op::kUnary, xnn_unary_cosine}, F::kCos},
      {{Op::kUnary, xnn_unary_sigmoid}, F::kSigmoid},
      {{Op::kUnary, xnn_unary_tanh}, F::kTanh},
#if !defined(__aarch64__)
      // With NEON, XNNPACK's GELU takes half of the instructions that ours does.
      {{Op::kUnary, xnn_unary_gelu}, F::kGelu},
#endif
      {{Op::kUnary, xnn_unary_hardswish}, F::kHardswish},
      {{Op::kUnary, xnn_unary_leaky_relu}, F::kLeakyRelu},
      {{Op::kUnary, kSilu}, F::kSilu},
      {{Op::kUnary, kGeluTanh}, F::kGeluTanh},
      {{Op::kUnary, kMish}, F::kMish},
      {{Op::kUnary, kSoftplus}, F::kSoftplus},
      {{Op::kUnary, kStandardize}, F::kStandardize},
      {{Op::kReduce, xnn_reduce_sum}, F::kSum},
      {{Op::kReduce, xnn_reduce_mean}, F::kMean},
  };
  const auto found = kFunctions.find({node.op, node.function});
  return found == kFunctions.end() ? std::nullopt : std::optional(found->second);
}

Activation activation_of(const Graph& graph, const Node& node) {
  const std::optional<RowFunction> function = row_function(node);
  if (!function || graph.output(node).type != xnn_datatype_fp32) return {};
  return microkernels().f32.activation(*function, node.scalar);
}

std::unique_ptr<Operator> make_unary_rows(Session& session, const Graph& graph, const Node& node) {
  // Use our GELU even when it is not fused, so that results do not depend on whether it was.
  const bool is_gelu = node.is(xnn_unary_gelu) && activation_of(graph, node).apply;
  // XNNPACK negates +0 to +0 instead of -0, and its square roots are wrong for infinity and
  // subnormals. Its exp, sine and cosine are not vectorized.
  const auto is_node = [&](xnn_unary_operator function) { return node.is(function); };
  constexpr xnn_unary_operator kOurs[] = {
      xnn_unary_negate, xnn_unary_square_root, xnn_unary_reciprocal_square_root,
      xnn_unary_exp,    xnn_unary_sine,        xnn_unary_cosine};
  const bool is_better = graph.output(node).type == xnn_datatype_fp32 &&
                         std::any_of(std::begin(kOurs), std::end(kOurs), is_node);
  if (!node.is_own_function() && !is_better && !(is_gelu && session.settings.fuses)) return nullptr;
  return std::make_unique<UnaryRows>(session, graph, node);
}

}  // namespace depute::xnnpack
