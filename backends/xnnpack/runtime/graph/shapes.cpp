// Shape inference. The blob is untrusted and XNNPACK trusts its caller, so all sizes are checked.
#include <algorithm>

#include "graph.hpp"

namespace depute::xnnpack {
namespace {

// XNNPACK multiplies the sizes of a window in 32 bits.
constexpr size_t kMaxWindowSide = 1 << 24;

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  Shape result = a;
  for (size_t i = 0, at = a.size() - b.size(); i < b.size(); ++i, ++at) {
    require(a[at] == b[i] || a[at] == 1 || b[i] == 1, "cannot broadcast ", a, " with ", b);
    if (a[at] == 1) result[at] = b[i];
  }
  return result;
}

size_t axis_of(int64_t axis, const Shape& shape) {
  const int64_t rank = shape.size();
  require(-rank <= axis && axis < rank, "the shape ", shape, " has no dim ", axis);
  return axis < 0 ? axis + rank : axis;
}

size_t clamped_index(int64_t index, int64_t size) {
  return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
}

void check_channels(const Graph& graph, const Node& node, size_t channels) {
  const Value& filter = graph.input(node, 1);
  if (filter.quantization.scales.data) {
    const size_t scales = filter.shape[filter.quantization.channel_dim];
    require(scales == channels, "there are ", scales, " scales for ", channels, " channels");
  }
  if (node.inputs.size() > 2) {
    const Shape& bias = graph.input(node, 2).shape;
    require(count(bias) == channels, "the bias is ", bias, " for ", channels, " channels");
  }
}

Shape fully_connected(const Graph& graph, const Node& node) {
  Shape shape = graph.input(node).shape;
  const Shape& filter = graph.input(node, 1).shape;
  const bool transposed = node.flags & XNN_FLAG_TRANSPOSE_WEIGHTS;
  require(!shape.empty() && filter.size() == 2 && shape.back() == filter[!transposed], "the input ",
          shape, " does not fit the weights ", filter);
  require(node.dynamic_dims <= 1, "rows of ", node.dynamic_dims, " dims are quantized");
  shape.back() = filter[transposed];
  check_channels(graph, node, shape.back());
  return shape;
}

Shape batch_matmul(const Graph& graph, const Node& node) {
  const Shape &a = graph.input(node).shape, &b = graph.input(node, 1).shape;
  const bool transposed = node.flags & XNN_FLAG_TRANSPOSE_B;
  require(a.size() >= 2 && b.size() >= 2 && a.back() == b[b.size() - 2 + transposed],
          "cannot multiply ", a, " by ", b, transposed ? " transposed" : "");
  require(node.dynamic_dims <= 1, "rows of ", node.dynamic_dims, " dims are quantized");
  Shape shape = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a[a.size() - 2], b[b.size() - 1 - transposed]});
  check_channels(graph, node, count(b) / std::max<size_t>(a.back(), 1));
  return shape;
}

Shape attention(const Graph& graph, const Node& node) {
  const Shape &query = graph.input(node).shape, &key = graph.input(node, 1).shape;
  const Shape& value = graph.input(node, 2).shape;
  const size_t rank = query.size();
  require(rank >= 3 && key.size() == rank && value.size() == rank &&
              std::equal(query.begin(), query.end() - 2, key.begin()) &&
              std::equal(key.begin(), key.end() - 1, value.begin()) && query.back() == key.back() &&
              graph.input(node, 3).shape == Shape{query.back()} &&
              graph.input(node, 4).shape == Shape{query[rank - 2], key[rank - 2]},
          "the query ", query, " does not fit the key ", key, ", the value, scale or mask");
  Shape shape = query;
  shape.back() = value.back();
  return shape;
}

Shape sliding_window(const Node& node, const Shape& input) {
  const Window& w = node.window;
  require(input.size() == 4, "the input ", input, " is not a batch of images");
  Shape shape = input;
  for (int i = 0; i < 2; ++i) {
    const size_t side = input[1 + i], padding = size_t{w.pad_before[i]} + w.pad_after[i];
    const size_t span = size_t{w.dilation[i]} * (w.kernel[i] - 1) + 1;
    require(w.kernel[i] && w.stride[i] && w.dilation[i] && w.adjustment[i] < w.stride[i] &&
                std::max({span, padding, size_t{w.stride[i]}}) <= kMaxWindowSide,
            "the kernel is ", w.kernel[i], " with stride ", w.stride[i], ", dilation ",
            w.dilation[i], ", padding ", padding, " and adjustment ", w.adjustment[i]);
    // A convolution's work is bounded by the size of its weights. A pool has none, so limit its
    // padding instead. PyTorch pads each side by at most half a window.
    require(node.inputs.size() > 1 || padding <= span + w.stride[i], "a window of ", span,
            " has the padding ", padding);
    if (node.op == Op::kTransposedConv) {
      const size_t full = count({side - 1, w.stride[i]}) + span + w.adjustment[i];
      require(full > padding, "the padding ", padding, " leaves nothing of ", full);
      shape[1 + i] = full - padding;
      // XNNPACK writes out of bounds if a side of the output is shorter than stride - 1.
      require(shape[1 + i] + 1 >= w.stride[i], "a side of ", shape[1 + i],
              " is too short for the stride ", w.stride[i]);
    } else {
      require(side && side + padding >= span, "a window of ", span, " does not fit in ", input);
      shape[1 + i] = (side + padding - span) / w.stride[i] + 1;
    }
  }
  // XNNPACK allocates a pointer per tap of each window. `count` fails if there would be too many.
  require(count({w.kernel[0], w.kernel[1]}) <= kMaxWindowSide, "the kernel is too large");
  count({shape[1], shape[2], w.kernel[0], w.kernel[1]});
  return shape;
}

Shape convolution(const Graph& graph, const Node& node) {
  const Window& w = node.window;
  const Shape &input = graph.input(node).shape, &filter = graph.input(node, 1).shape;
  Shape shape = sliding_window(node, input);
  shape[3] = count({w.groups, w.group_outputs});
  require(input[3] == count({w.groups, w.group_inputs}) &&
              count(filter) == count({shape[3], w.kernel[0], w.kernel[1], w.group_inputs}) &&
              filter.size() == 4 && (node.op != Op::kDepthwiseConv || w.group_inputs == 1),
          "the input ", input, " and the weights ", filter, " do not fit ", w.groups,
          " groups from ", w.group_inputs, " to ", w.group_outputs, " channels");
  require(node.dynamic_dims == 0 || node.dynamic_dims == 3, "rows of ", node.dynamic_dims,
          " dims are quantized, not whole images");
  check_channels(graph, node, shape[3]);
  return shape;
}

Shape group_norm(const Graph& graph, const Node& node) {
  const Shape& shape = graph.input(node).shape;
  const size_t groups = node.window.groups;
  require(shape.size() >= 2 && groups && shape.back() % groups == 0 && node.inputs.size() == 3 &&
              graph.input(node, 1).shape == Shape{shape.back()} &&
              graph.input(node, 2).shape == Shape{shape.back()},
          "the input ", shape, " does not fit the weight, the bias or ", groups, " groups");
  return shape;
}

Shape reduce(const Node& node, const Shape& input) {
  std::vector<bool> reduced(input.size());
  for (int64_t axis : node.first) {
    require(!reduced[axis_of(axis, input)], "the dims ", node.first, " repeat");
    reduced[axis_of(axis, input)] = true;
  }
  Shape shape;
  for (size_t i = 0; i < input.size(); ++i) {
    if (!reduced[i] || node.flags & XNN_FLAG_KEEP_DIMS) shape.push_back(reduced[i] ? 1 : input[i]);
  }
  return shape;
}

Shape transpose(const Node& node, const Shape& input) {
  Shape shape;
  uint32_t seen = 0;
  for (int64_t axis : node.first) {
    shape.push_back(input[axis_of(axis, input)]);
    seen |= 1u << axis;
  }
  require(shape.size() == input.size() && seen + 1 == 1u << input.size(), node.first,
          " is not an order of the dims of ", input);
  return shape;
}

Shape pad_or_slice(const Node& node, Shape shape) {
  require(node.first.size() == shape.size() && node.second.size() == shape.size(), node.first,
          " and ", node.second, " do not have one item for each dim of ", shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (node.op == Op::kPad) {
      shape[i] += node.first[i] + node.second[i];
    } else {
      const size_t start = clamped_index(node.first[i], shape[i]);
      shape[i] = std::max(start, clamped_index(node.second[i], shape[i])) - start;
    }
  }
  return shape;
}

Shape concat(const Graph& graph, const Node& node) {
  Shape shape = graph.input(node).shape;
  const size_t axis = axis_of(node.first[0], shape);
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Shape& next = graph.input(node, i).shape;
    bool fits = next.size() == shape.size();
    for (size_t d = 0; fits && d < shape.size(); ++d) fits = d == axis || next[d] == shape[d];
    require(fits, "cannot join ", shape, " and ", next, " along dim ", axis);
    shape[axis] += next[axis];
  }
  return shape;
}

Shape reshape(const Node& node, const Shape& input) {
  Shape shape;
  size_t inferred = kNone;
  for (int64_t size : node.first) {
    if (size == kInferSize) inferred = shape.size();
    shape.push_back(size <= kCopyDim ? input[axis_of(kCopyDim - size, input)] : std::abs(size));
  }
  if (inferred != kNone) {
    require(count(shape) > 0, "cannot tell how to reshape the empty ", input, " to ", node.first);
    shape[inferred] = count(input) / count(shape);
  }
  require(count(shape) == count(input), "cannot reshape ", input, " to ", node.first);
  return shape;
}

Shape result_shape(const Graph& graph, const Node& node) {
  const Shape& input = graph.input(node).shape;
  switch (node.op) {
    case Op::kBinary:
      return broadcast(input, graph.input(node, 1).shape);
    case Op::kFullyConnected:
      return fully_connected(graph, node);
    case Op::kBatchMatmul:
      return batch_matmul(graph, node);
    case Op::kAttention:
      return attention(graph, node);
    case Op::kGroupNorm:
      return group_norm(graph, node);
    case Op::kConv:
    case Op::kDepthwiseConv:
    case Op::kTransposedConv:
      return convolution(graph, node);
    case Op::kAveragePool:
    case Op::kMaxPool:
    case Op::kArgMaxPool:
      return sliding_window(node, input);
    case Op::kResize:
      require(input.size() == 4 && input[1] && input[2], "cannot resize ", input);
      return {input[0], size_t(node.first[0]), size_t(node.first[1]), input[3]};
    case Op::kReduce:
      return reduce(node, input);
    case Op::kTranspose:
      return transpose(node, input);
    case Op::kPad:
    case Op::kSlice:
      return pad_or_slice(node, input);
    case Op::kConcat:
      return concat(graph, node);
    case Op::kReshape:
      return reshape(node, input);
    case Op::kSoftmax:
    case Op::kUnary:
    case Op::kCopy:
      break;
  }
  return input;
}

}  // namespace

size_t count(const Shape& shape) {
  constexpr size_t kMaxCount = std::min<uint64_t>(uint64_t{1} << 36, SIZE_MAX >> 4);
  size_t total = 1;
  for (size_t size : shape) {
    const bool overflows = __builtin_mul_overflow(total, size, &total);
    require(!overflows && size <= kMaxCount && total <= kMaxCount, "the shape ", shape,
            " is too large");
  }
  return total;
}

Shape slice_offsets(const Node& node, const Shape& input) {
  Shape offsets;
  for (size_t size : input) offsets.push_back(clamped_index(node.first[offsets.size()], size));
  return offsets;
}

void infer_shapes(Graph& graph, const Node& node) {
  const Shape shape = result_shape(graph, node);
  count(shape);
  for (ValueId id : node.outputs) graph.values[id].shape = shape;
}

}  // namespace depute::xnnpack
