// The in-memory form of a blob (a serialized XNNPACK graph), and the passes that run on it.
#pragma once

#include <xnnpack.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "depute/backend.hpp"
#include "host_memory.hpp"

namespace depute::xnnpack {

using Shape = std::vector<size_t>;
using ValueId = uint32_t;
inline constexpr uint32_t kNone = UINT32_MAX;

// The number of elements. Fails well before the number, or its size in bytes, could overflow.
size_t count(const Shape& shape);

constexpr int64_t ceil_div(int64_t x, int64_t unit) { return (x + unit - 1) / unit; }
constexpr int64_t round_up(int64_t x, int64_t unit) { return ceil_div(x, unit) * unit; }

struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
  // One float per channel, or one bfloat16 per block.
  depute_bytes scales = {};
  size_t channel_dim = 0;
  size_t block_size = 0;
  // Nonzero for dynamic quantization: the number of trailing dims that share one scale.
  size_t dynamic_dims = 0;
};

struct Value {
  xnn_datatype type = xnn_datatype_invalid;
  // At first the shape in the blob, and later the shape in the latest run.
  Shape shape;
  // The number of elements in the blob's shape.
  size_t declared_count = 0;
  Quantization quantization;
  depute_bytes data = {};
  // The type is fp32, but `data` holds fp16.
  bool stored_as_fp16 = false;
  // Whether these are 5-bit weights, although `type` is qbint4. Each row holds the low 4 bits of
  // every weight, then the top bits of its even weights, and then those of its odd weights.
  bool has_fifth_bit = false;
  // For an input or an output: its position among the arguments of the delegate call.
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
  kGroupNorm,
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

// Values of Node::function for the unary functions that XNNPACK lacks, which take only fp32.
// kStandardize gives each row a mean of 0 and a variance of 1.
enum OwnFunction { kSilu = 1000, kGeluTanh, kStandardize, kMish, kSoftplus };

constexpr bool has_weights(Op op) {
  return op == Op::kFullyConnected || op == Op::kConv || op == Op::kDepthwiseConv ||
         op == Op::kTransposedConv;
}

// The window of a convolution or a pool. Each pair is {height, width}.
struct Window {
  std::array<uint32_t, 2> pad_before = {}, pad_after = {}, adjustment = {};
  std::array<uint32_t, 2> kernel = {1, 1}, stride = {1, 1}, dilation = {1, 1};
  uint32_t groups = 1, group_inputs = 0, group_outputs = 0;
};

// Special sizes of a reshape: kInferSize is inferred, and `kCopyDim - d` copies the input's dim d.
inline constexpr int64_t kInferSize = -1;
inline constexpr int64_t kCopyDim = -2;

struct Node {
  const char* name = "";
  Op op = Op::kCopy;
  // An xnn_unary_operator, xnn_binary_operator, xnn_reduce_operator or OwnFunction.
  int function = 0;
  // An absent bias is left out.
  std::vector<ValueId> inputs, outputs;
  uint32_t flags = 0;
  // The debug handle, which identifies the source op in errors and profiles.
  uint32_t handle = 0;
  float low = -INFINITY, high = INFINITY;
  // The slope of a leaky ReLU, the alpha of an ELU, a norm's epsilon, or a pad's fill value.
  float scalar = 0;
  Window window;
  // Lists that depend on the op. Transpose: the permutation. Reshape and resize: sizes. Reduce and
  // concat: axes, which may be negative. Pad: amounts before and after. Slice: starts and ends.
  std::vector<int64_t> first, second;
  // Nonzero if the node dynamically quantizes its first input; see Quantization::dynamic_dims.
  size_t dynamic_dims = 0;

  bool is(xnn_unary_operator unary) const { return op == Op::kUnary && function == unary; }
  bool is_own_function() const { return op == Op::kUnary && function >= kSilu; }
  bool is_clamped() const { return low != -INFINITY || high != INFINITY; }
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  // The storage of constants that were converted from the file's format.
  std::vector<HostVector<uint32_t>> owned;

  const Value& input(const Node& node, size_t i = 0) const { return values[node.inputs[i]]; }
  const Value& output(const Node& node) const { return values[node.outputs[0]]; }
  // Whether the node has constant weights, which XNNPACK copies when it creates the operator.
  bool packs_weights(const Node& node) const;
  // For each value, the number of times that the nodes read it.
  std::vector<size_t> reader_counts() const;
};

// In the result, every value id is valid and every constant is as large as its shape requires.
Graph parse(const depute_host* host, depute_bytes blob);

// Fails unless each value is written exactly once, and before it is read.
void check_order(const Graph& graph);

// Fails unless XNNPACK supports the node's data types and flags.
void check_supported(const Graph& graph, const Node& node);

// Runs the two checks above, and rewrites the graph to a form that XNNPACK can run node by node.
// `takes_5_bits` says whether our own kernels for 5-bit weights run on this processor.
void normalize(Graph& graph, bool takes_5_bits);

// These passes follow `normalize`, and only save time.
// Replaces x * sigmoid(x) by one node.
void fuse_silu(Graph& graph);
// Merges a node that pads with zeros into the convolution that reads its result.
void fold_padding(Graph& graph);
// Makes layers with fp32 weights, and the simple nodes that follow them, compute in fp16.
void compute_in_fp16(Graph& graph);

// Helpers for passes. `add_temporary` adds a value with the size and quantization of `like`.
Node unary_node(const char* name, xnn_unary_operator function, ValueId input, ValueId output,
                uint32_t handle);
ValueId add_temporary(Graph& graph, ValueId like, xnn_datatype type);

// Converts a constant that is `stored_as_fp16`. The result is padded, since kernels over-read.
HostVector<uint32_t> to_fp32(const Value& value);

// Validates a node's input shapes, which XNNPACK does not, and sets its output shapes.
void infer_shapes(Graph& graph, const Node& node);

Shape slice_offsets(const Node& node, const Shape& input);

}  // namespace depute::xnnpack
