// Runs one node as an XNNPACK runtime of its own. XNNPACK picks the microkernels, while this plugin
// controls the order, memory and timing of nodes, and can run its own kernels between them.
#include <algorithm>

#include "operator.hpp"

namespace depute::xnnpack {
namespace {

Shape to_shape(const std::vector<int64_t>& elements) { return {elements.begin(), elements.end()}; }

uint32_t define_value(xnn_subgraph_t subgraph, const Value& value, const void* data,
                      uint32_t external, uint32_t flags) {
  const Quantization& q = value.quantization;
  const size_t rank = value.shape.size(), *dims = value.shape.data();
  uint32_t id = kNone;
  xnn_status status;
  if (q.block_size) {
    status = xnn_define_blockwise_quantized_tensor_value(
        subgraph, value.type, q.zero_point, static_cast<const uint16_t*>(q.scales.data), rank,
        q.channel_dim, q.block_size, dims, data, external, flags, &id);
  } else if (q.scales.data) {
    status = xnn_define_channelwise_quantized_tensor_value_v2(
        subgraph, value.type, q.zero_point, static_cast<const float*>(q.scales.data), rank,
        q.channel_dim, dims, data, external, flags, &id);
  } else if (value.type == xnn_datatype_fp32 || value.type == xnn_datatype_fp16 ||
             value.type == xnn_datatype_int32) {
    status = xnn_define_tensor_value(subgraph, value.type, rank, dims, data, external, flags, &id);
  } else {
    status = xnn_define_quantized_tensor_value(subgraph, value.type, q.zero_point, q.scale, rank,
                                               dims, data, external, flags, &id);
  }
  check(status, "define a tensor");
  return id;
}

uint32_t quantize_dynamically(xnn_subgraph_t subgraph, uint32_t input, const Shape& shape,
                              size_t dims) {
  uint32_t id = kNone;
  check(xnn_define_dynamically_quantized_tensor_value(subgraph, xnn_datatype_qdint8, shape.size(),
                                                      dims, shape.data(), kNone, 0, &id),
        "define a dynamically quantized tensor");
  check(xnn_define_unary(subgraph, xnn_unary_convert, nullptr, input, id, 0), "quantize");
  return id;
}

xnn_status define_node(xnn_subgraph_t s, const Graph& graph, const Node& n,
                       const std::vector<uint32_t>& in, const std::vector<uint32_t>& outputs) {
  const Window& w = n.window;
  const uint32_t top = w.pad_before[0], right = w.pad_after[1], bottom = w.pad_after[0],
                 left = w.pad_before[1];
  const uint32_t out = outputs[0], bias = in.size() > 2 ? in[2] : kNone;
  const Shape& shape = graph.input(n).shape;
  switch (n.op) {
    case Op::kUnary: {
      xnn_unary_params params = {{n.low, n.high}};
      if (n.is(xnn_unary_elu)) params.elu.alpha = n.scalar;
      if (n.is(xnn_unary_leaky_relu)) params.leaky_relu.negative_slope = n.scalar;
      return xnn_define_unary(s, xnn_unary_operator(n.function), &params, in[0], out, 0);
    }
    case Op::kBinary:
      return xnn_define_binary(s, xnn_binary_operator(n.function), nullptr, in[0], in[1], out, 0);
    case Op::kSoftmax:
      return shape.empty() ? xnn_status_invalid_parameter : xnn_define_softmax(s, in[0], out, 0);
    case Op::kFullyConnected:
      return xnn_define_fully_connected(s, n.low, n.high, in[0], in[1], bias, out, n.flags);
    case Op::kBatchMatmul:
      return xnn_define_batch_matrix_multiply(s, in[0], in[1], out, n.flags);
    case Op::kAttention:
      return xnn_define_scaled_dot_product_attention(s, xnn_attention_logits_cap_type_none, nullptr,
                                                     in[0], in[1], in[2], in[3], in[4], out, 0);
    case Op::kConv:
      return xnn_define_convolution_2d(s, top, right, bottom, left, w.kernel[0], w.kernel[1],
                                       w.stride[0], w.stride[1], w.dilation[0], w.dilation[1],
                                       w.groups, w.group_inputs, w.group_outputs, n.low, n.high,
                                       in[0], in[1], bias, out, 0);
    case Op::kDepthwiseConv:
      return xnn_define_depthwise_convolution_2d(
          s, top, right, bottom, left, w.kernel[0], w.kernel[1], w.stride[0], w.stride[1],
          w.dilation[0], w.dilation[1], w.group_outputs, w.groups, n.low, n.high, in[0], in[1],
          bias, out, 0);
    case Op::kTransposedConv:
      return xnn_define_deconvolution_2d(
          s, top, right, bottom, left, w.adjustment[0], w.adjustment[1], w.kernel[0], w.kernel[1],
          w.stride[0], w.stride[1], w.dilation[0], w.dilation[1], w.groups, w.group_inputs,
          w.group_outputs, n.low, n.high, in[0], in[1], bias, out, 0);
    case Op::kAveragePool:
      return xnn_define_average_pooling_2d(s, top, right, bottom, left, w.kernel[0], w.kernel[1],
                                           w.stride[0], w.stride[1], n.low, n.high, in[0], out, 0);
    case Op::kMaxPool:
      return xnn_define_max_pooling_2d(s, top, right, bottom, left, w.kernel[0], w.kernel[1],
                                       w.stride[0], w.stride[1], w.dilation[0], w.dilation[1],
                                       n.low, n.high, in[0], out, 0);
    case Op::kArgMaxPool:
      return xnn_define_argmax_pooling_2d(s, top, right, bottom, left, w.kernel[0], w.kernel[1],
                                          in[0], out, outputs[1], 0);
    case Op::kResize:
      return xnn_define_static_resize_bilinear_2d(s, n.first[0], n.first[1], in[0], out, n.flags);
    case Op::kReduce: {
      Shape axes;
      for (int64_t axis : n.first) axes.push_back(axis < 0 ? axis + shape.size() : axis);
      std::sort(axes.begin(), axes.end());
      return xnn_define_static_reduce(s, xnn_reduce_operator(n.function), axes.size(), axes.data(),
                                      in[0], out, n.flags);
    }
    case Op::kTranspose:
      return xnn_define_static_transpose(s, shape.size(), to_shape(n.first).data(), in[0], out, 0);
    case Op::kPad:
      return xnn_define_static_constant_pad(s, to_shape(n.first).data(), to_shape(n.second).data(),
                                            n.scalar, in[0], out, 0);
    case Op::kSlice:
      return xnn_define_static_slice(s, shape.size(), slice_offsets(n, shape).data(),
                                     graph.output(n).shape.data(), in[0], out, 0);
    case Op::kGroupNorm:
    case Op::kConcat:
    case Op::kReshape:
    case Op::kCopy:
      break;
  }
  return xnn_status_unsupported_parameter;
}

// Whether XNNPACK can reshape this node's runtime. If not, the runtime is recreated for each shape.
bool reshapes_safely(const Node& node) {
  switch (node.op) {
    // A slice's sizes are fixed when the slice is defined.
    case Op::kSlice:
    // These operators keep a stale indirection buffer if only the number of channels changes.
    case Op::kResize:
    case Op::kAveragePool:
    case Op::kMaxPool:
    case Op::kArgMaxPool:
      return false;
    default:
      // A dynamically quantized convolution (`dynamic_dims` > 1) is unsafe too. It has one buffer
      // per image, and on a reshape XNNPACK wrongly uses the new batch size to free the old
      // buffers.
      return node.dynamic_dims <= 1;
  }
}

class XnnpackOperator final : public Operator {
 public:
  using Operator::Operator;

  bool reshapes_after_fusion() const override { return true; }

  void reshape() override {
    // XNNPACK skips a node with an empty input even if the output is not empty, so `run` fills such
    // an output itself.
    has_empty_input_ = std::any_of(node_.inputs.begin(), node_.inputs.end(),
                                   [&](ValueId id) { return count(graph_.values[id].shape) == 0; });
    if (has_empty_input_) {
      require(graph_.output(node_).type == xnn_datatype_fp32 &&
                  (node_.op == Op::kPad || node_.op == Op::kReduce || node_.op == Op::kBatchMatmul),
              "an input is empty");
      return;
    }
    try {
      reshape_runtime();
    } catch (...) {
      // XNNPACK may have left the runtime half updated.
      runtime_.reset();
      throw;
    }
  }

  void run(void* const* data) override {
    if (has_empty_input_) return fill(static_cast<float*>(data[node_.outputs[0]]));
    bool moved = false;
    for (size_t i = 0; i < externals_.size(); ++i) {
      moved |= externals_[i].data != data[bound_[i]];
      externals_[i].data = data[bound_[i]];
    }
    if (moved) {
      check(xnn_setup_runtime_v2(runtime_.get(), externals_.size(), externals_.data()), "set up");
    }
    check(xnn_invoke_runtime(runtime_.get()), "run the operator");
  }

 private:
  // An upper bound on the overhead of each image's padding buffer in XNNPACK.
  static constexpr size_t kBytesPerImage = 512;

  void reshape_runtime() {
    if (node_.dynamic_dims > 1) {
      const Shape& images = graph_.input(node_).shape;
      check_memory(session_.host, images[0] * (images[3] + kBytesPerImage), "the padding");
    }
    if (!runtime_ || !reshapes_safely(node_)) create();
    const size_t inputs = externals_.size() - node_.outputs.size();
    for (size_t i = 0; i < inputs; ++i) {
      const Shape& shape = graph_.values[bound_[i]].shape;
      check(xnn_reshape_external_value(runtime_.get(), i, shape.size(), shape.data()), "reshape");
    }
    session_.pool.hints = {};
    check(xnn_reshape_runtime(runtime_.get()), "reshape the operator");
    Shape result(XNN_MAX_TENSOR_DIMS);
    size_t rank = 0;
    check(xnn_get_external_value_shape(runtime_.get(), inputs, &rank, result.data()), "reshape");
    result.resize(rank);
    require(count(result) == count(graph_.output(node_).shape), "XNNPACK would write ", result,
            " in place of ", graph_.output(node_).shape);
    if (was_overdrawn()) throw std::bad_alloc();
    for (xnn_external_value& external : externals_) external.data = nullptr;
  }

  void fill(float* out) const {
    const bool mean = node_.op == Op::kReduce && node_.function == xnn_reduce_mean;
    std::fill_n(out, count(graph_.output(node_).shape), mean ? NAN : node_.scalar);
  }

  uint32_t bind(xnn_subgraph_t subgraph, ValueId id, uint32_t flags) {
    const uint32_t external = externals_.size();
    externals_.push_back({external, nullptr});
    bound_.push_back(id);
    return define_value(subgraph, graph_.values[id], nullptr, external, flags);
  }

  void create() {
    runtime_.reset();
    externals_.clear();
    bound_.clear();
    const bool packs = graph_.packs_weights(node_);
    const size_t read_in_place = packs ? 1 : node_.inputs.size();
    xnn_subgraph_t subgraph = nullptr;
    check(xnn_create_subgraph(read_in_place + node_.outputs.size(), 0, &subgraph), "start a graph");
    const std::unique_ptr<xnn_subgraph, decltype(&xnn_delete_subgraph)> owner(subgraph,
                                                                              xnn_delete_subgraph);
    std::vector<HostVector<uint32_t>> temporaries;
    std::vector<uint32_t> inputs, outputs;
    for (ValueId id : node_.inputs) {
      if (inputs.size() < read_in_place) {
        inputs.push_back(bind(subgraph, id, XNN_VALUE_FLAG_EXTERNAL_INPUT));
        continue;
      }
      const Value& weights = graph_.values[id];
      const void* data = weights.data.data;
      if (weights.stored_as_fp16) data = temporaries.emplace_back(to_fp32(weights)).data();
      inputs.push_back(define_value(subgraph, weights, data, kNone, 0));
    }
    for (ValueId id : node_.outputs) {
      outputs.push_back(bind(subgraph, id, XNN_VALUE_FLAG_EXTERNAL_OUTPUT));
    }
    if (node_.dynamic_dims) {
      const Shape& shape = graph_.input(node_).shape;
      inputs[0] = quantize_dynamically(subgraph, inputs[0], shape, node_.dynamic_dims);
    }
    check(define_node(subgraph, graph_, node_, inputs, outputs), "define the operator");
    if (packs) packed_ = session_.weights_cache.entry(session_.host, graph_, node_);
    xnn_runtime_t runtime = nullptr;
    check(xnn_create_runtime_v4(subgraph, packed_.get(), session_.workspace, &session_.pool, 0,
                                &runtime),
          "create the operator");
    runtime_.reset(runtime);
    for (size_t i = read_in_place; i < node_.inputs.size(); ++i) {
      session_.host->discard(session_.host, graph_.input(node_, i).data);
    }
  }

  std::shared_ptr<xnn_weights_cache_provider> packed_;
  std::unique_ptr<xnn_runtime, decltype(&xnn_delete_runtime)> runtime_{nullptr, xnn_delete_runtime};
  // The inputs that are not packed, then the outputs. `bound_` has their ids in the graph.
  std::vector<xnn_external_value> externals_;
  std::vector<ValueId> bound_;
  bool has_empty_input_ = false;
};

}  // namespace

std::unique_ptr<Operator> make_xnnpack_operator(Session& session, const Graph& graph,
                                                const Node& node) {
  return std::make_unique<XnnpackOperator>(session, graph, node);
}

}  // namespace depute::xnnpack
