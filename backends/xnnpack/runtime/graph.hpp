// A blob in memory, and the stages that it goes through: parse, normalize, check, infer shapes.
#pragma once

#include <xnnpack.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "depute/backend.hpp"
#include "host_memory.hpp"

namespace depute::xnnpack {

// For what a well-formed blob always satisfies.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(DEPUTE_INVALID_FILE, parts...);
}

using Shape = std::vector<size_t>;
using ValueId = uint32_t;
inline constexpr uint32_t kNone = UINT32_MAX;

// The product of the sizes. Fails long before it, or its size in bytes, could overflow.
size_t count(const Shape& shape);

constexpr int64_t ceil_div(int64_t x, int64_t unit) { return (x + unit - 1) / unit; }
constexpr int64_t round_up(int64_t x, int64_t unit) { return ceil_div(x, unit) * unit; }

struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
  // Per channel, these are floats; per block, bfloat16.
  depute_bytes scales = {};
  size_t channel_dim = 0;
  size_t block_size = 0;
  // Nonzero if the parameters are found at run time, for each row of this many dims.
  size_t dynamic_dims = 0;
};

struct Value {
  xnn_datatype type = xnn_datatype_invalid;
  // The blob's, and then that of the latest run.
  Shape shape;
  // The number of elements in the blob's shape.
  size_t declared_count = 0;
  Quantization quantization;
  // Of a constant.
  depute_bytes data = {};
  // The type is fp32, but `data` holds fp16.
  bool stored_as_half = false;
  // The position among the call's arguments, of an input or an output.
  uint32_t argument = kNone;
  bool is_input = false;
  bool is_output = false;

  bool is_constant() const { return data.data != nullptr; }
  size_t element_size() const;
  size_t bytes() const { return count(shape) * element_size(); }
};

enum class Op : uint8_t {
  kUnary,
  kBinary,
  kSoftmax,
  kFullyConnected,
  kBatchMatmul,
  kAttention,
  kConv,
  kDepthwiseConv,
  kTransposedConv,
  kAveragePool,
  kMaxPool,
  kArgMaxPool,
  kResize,
  kReduce,
  kTranspose,
  kPad,
  kSlice,
  kConcat,
  kReshape,
  kCopy,
};

// Of convolutions and pools. Pairs are height, then width.
struct Window {
  std::array<uint32_t, 2> before = {}, after = {}, adjustment = {};
  std::array<uint32_t, 2> kernel = {1, 1}, stride = {1, 1}, dilation = {1, 1};
  uint32_t groups = 1, group_inputs = 0, group_outputs = 0;
};

// In a reshape's `first`: infer this size, or take that of the input's dim `kCopyDim - size`.
inline constexpr int64_t kInferSize = -1;
inline constexpr int64_t kCopyDim = -2;

struct Node {
  const char* name = "";
  Op op = Op::kCopy;
  // An xnn_unary_operator, xnn_binary_operator or xnn_reduce_operator.
  int function = 0;
  // An absent bias is left out.
  std::vector<ValueId> inputs, outputs;
  uint32_t flags = 0;
  uint32_t handle = 0;
  float low = -INFINITY, high = INFINITY;
  // The slope of a leaky ReLU, the alpha of an ELU, or what to pad with.
  float scalar = 0;
  Window window;
  // Transpose: the order. Reshape and resize: sizes. Reduce and concat: axes, which may count from
  // the end. Pad: amounts before, and after. Slice: starts, and ends, as in Python.
  std::vector<int64_t> first, second;
  // Nonzero if the first input is quantized on the way in, as Quantization::dynamic_dims.
  size_t dynamic_dims = 0;

  bool is(xnn_unary_operator unary) const { return op == Op::kUnary && function == unary; }
  bool is_clamped() const { return low != -INFINITY || high != INFINITY; }
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  // Constants that are not in the file as XNNPACK wants them.
  std::vector<HostVector<uint32_t>> owned;

  const Value& input(const Node& node, size_t i = 0) const { return values[node.inputs[i]]; }
  const Value& output(const Node& node) const { return values[node.outputs[0]]; }
  // Whether XNNPACK copies a node's inputs after the first, when the node is created.
  bool packs_weights(const Node& node) const;
};

// Every id in the result is valid, and every constant is as large as its shape says.
Graph parse(const depute_host* host, depute_bytes blob);

// Checks that values are written once and before use, and that types fit. Rewrites the graph so
// that fp16 is computed as fp32, and dynamic quantization and clamps sit where XNNPACK has them.
void normalize(Graph& graph);

// The values of a constant that is `stored_as_half`, as fp32, with room to read past the end.
HostVector<uint32_t> widened(const Value& value);

// Sets the shapes of a node's outputs. XNNPACK trusts its caller, so all sizes are checked here.
void infer_shapes(Graph& graph, const Node& node);

// Where a slice starts in each dim of its input.
Shape slice_offsets(const Node& node, const Shape& input);

}  // namespace depute::xnnpack
