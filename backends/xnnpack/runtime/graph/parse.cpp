// Parses ExecuTorch's XNNPACK blob, a FlatBuffer, into a Graph. Fields are read by number, and
// depute_xnnpack/schema.py has their names.
#include <cstring>
#include <unordered_map>

#include "depute/flatbuffer.hpp"
#include "graph.hpp"

namespace depute::xnnpack {
namespace {

using flat::Table;

// The FlatBuffer table types that hold the fields of nodes.
enum class Layout {
  kOneInput,
  kTwoInputs,
  kScalar,
  kWeighted,
  kConv,
  kPool,
  kArgMaxPool,
  kGlobalPool,
  kAttention,
  kTranspose,
  kResize,
  kPad,
  kReshape,
  kSlice,
  kConcat,
  kList,
  kTwoLists,
  kGroupNorm,
};

struct NodeKind {
  const char* name;
  Layout layout;
  Op op;
  // Node::function, or the number of inputs of a concatenation.
  int function = 0;
};

constexpr NodeKind unary(const char* name, int function, Layout layout = Layout::kOneInput) {
  return {name, layout, Op::kUnary, function};
}
constexpr NodeKind binary(const char* name, int function) {
  return {name, Layout::kTwoInputs, Op::kBinary, function};
}

// Indexed by the node's union tag minus 1.
constexpr NodeKind kKinds[] = {
    binary("Add", xnn_binary_add),
    {"FullyConnected", Layout::kWeighted, Op::kFullyConnected},
    {"Softmax", Layout::kOneInput, Op::kSoftmax},
    unary("Sigmoid", xnn_unary_sigmoid),
    {"Transpose", Layout::kTranspose, Op::kTranspose},
    unary("Clamp", xnn_unary_clamp),
    {"Conv2d", Layout::kConv, Op::kConv},
    binary("Div", xnn_binary_divide),
    {"ResizeBilinear", Layout::kResize, Op::kResize},
    {"ConstantPad", Layout::kPad, Op::kPad},
    {"AvgPool", Layout::kPool, Op::kAveragePool},
    binary("Minimum", xnn_binary_minimum),
    {"DepthwiseConv2d", Layout::kConv, Op::kDepthwiseConv},
    {"MaxPool", Layout::kPool, Op::kMaxPool},
    binary("Multiply", xnn_binary_multiply),
    binary("Subtract", xnn_binary_subtract),
    unary("Floor", xnn_unary_floor),
    unary("Convert", xnn_unary_convert),
    {"GlobalAvgPool", Layout::kGlobalPool, Op::kReduce, xnn_reduce_mean},
    {"Reshape", Layout::kReshape, Op::kReshape},
    {"ArgMaxPool", Layout::kArgMaxPool, Op::kArgMaxPool},
    unary("Sqrt", xnn_unary_square_root),
    unary("Ceil", xnn_unary_ceiling),
    unary("Hardswish", xnn_unary_hardswish),
    unary("LeakyRelu", xnn_unary_leaky_relu, Layout::kScalar),
    binary("Maximum", xnn_binary_maximum),
    unary("Negate", xnn_unary_negate),
    unary("Square", xnn_unary_square),
    unary("Elu", xnn_unary_elu, Layout::kScalar),
    unary("Abs", xnn_unary_abs),
    binary("Prelu", xnn_binary_prelu),
    {"Concat2", Layout::kConcat, Op::kConcat, 2},
    {"Concat3", Layout::kConcat, Op::kConcat, 3},
    {"Concat4", Layout::kConcat, Op::kConcat, 4},
    {"Slice", Layout::kSlice, Op::kSlice},
    {"Attention", Layout::kAttention, Op::kAttention},
    {"BatchMatmul", Layout::kTwoInputs, Op::kBatchMatmul},
    {"Concat5", Layout::kConcat, Op::kConcat, 5},
    {"ConvTranspose2d", Layout::kConv, Op::kTransposedConv},
    unary("Rsqrt", xnn_unary_reciprocal_square_root),
    unary("Log", xnn_unary_log),
    unary("Gelu", xnn_unary_gelu),
    unary("Tanh", xnn_unary_tanh),
    unary("Exp", xnn_unary_exp),
    unary("Sin", xnn_unary_sine),
    {"Copy", Layout::kOneInput, Op::kCopy},
    unary("Cos", xnn_unary_cosine),
    // depute's extensions, which are valid only in a blob with the identifier XND1.
    {"Sum", Layout::kList, Op::kReduce, xnn_reduce_sum},
    {"Mean", Layout::kList, Op::kReduce, xnn_reduce_mean},
    {"View", Layout::kList, Op::kReshape},
    {"Narrow", Layout::kTwoLists, Op::kSlice},
    unary("Round", xnn_unary_bankers_rounding),
    {"GroupNorm", Layout::kGroupNorm, Op::kGroupNorm},
    unary("Standardize", kStandardize, Layout::kScalar),
    unary("ApproxGelu", kGeluTanh),
    unary("Mish", kMish),
    unary("Softplus", kSoftplus),
};
constexpr size_t kStandardKinds = 47;
// The node that tag 48 means in ExecuTorch 1.6's blobs. In an XND1 blob, tag 48 means Sum instead.
constexpr NodeKind kNextStandardKind = unary("ApproxGelu", kGeluTanh);

// Indexed by the blob's data type. Types that are internal to XNNPACK map to invalid.
constexpr xnn_datatype kTypes[] = {
    xnn_datatype_invalid, xnn_datatype_fp32,   xnn_datatype_fp16,   xnn_datatype_qint8,
    xnn_datatype_quint8,  xnn_datatype_qint32, xnn_datatype_qcint8, xnn_datatype_qcint32,
    xnn_datatype_qcint4,  xnn_datatype_qdint8, xnn_datatype_qbint4, xnn_datatype_invalid,
    xnn_datatype_int32,
};

// The data type of 5-bit weights with a scale per group, which is valid only in an XND1 blob.
constexpr uint16_t kGroupInt5 = 64;

// The union tag of a value's quantization parameters.
enum Scheme : uint8_t { kUnquantized, kPerChannel, kPerTensor, kDynamic, kPerBlock };

Scheme scheme_of(xnn_datatype type) {
  switch (type) {
    case xnn_datatype_qint8:
    case xnn_datatype_quint8:
    case xnn_datatype_qint32:
      return kPerTensor;
    case xnn_datatype_qcint4:
    case xnn_datatype_qcint8:
    case xnn_datatype_qcint32:
      return kPerChannel;
    case xnn_datatype_qdint8:
      return kDynamic;
    case xnn_datatype_qbint4:
      return kPerBlock;
    default:
      return kUnquantized;
  }
}

template <class T>
T read(depute_bytes bytes, size_t at) {
  T value;
  std::memcpy(&value, static_cast<const char*>(bytes.data) + at, sizeof(T));
  return value;
}

depute_bytes subrange(depute_bytes whole, uint64_t offset, uint64_t size, const char* what) {
  require(offset <= whole.size && size <= whole.size - offset, what, " takes ", size,
          " bytes from offset ", offset, ", but there are only ", whole.size);
  return {static_cast<const char*>(whole.data) + offset, static_cast<size_t>(size)};
}

template <class Out, class In>
std::vector<Out> read_dims(const Table& table, int field) {
  const auto elements = table.vector<In>(field);
  require(elements.size() <= XNN_MAX_TENSOR_DIMS, "a list has ", elements.size(),
          " dims; the most is 6");
  std::vector<Out> result;
  for (In element : elements) result.push_back(element);
  return result;
}

class Parser {
 public:
  Parser(const depute_host* host, depute_bytes blob) : host_(host) {
    constexpr size_t kHeaderSize = 30;
    depute_bytes body = blob;
    if (blob.size >= kHeaderSize && !std::memcmp(subrange(blob, 4, 4, "").data, "XH00", 4)) {
      body = subrange(blob, read<uint32_t>(blob, 10), read<uint32_t>(blob, 14), "the graph");
      inline_data_ = subrange(blob, read<uint32_t>(blob, 18), read<uint64_t>(blob, 22), "the data");
    }
    buffer_ = flat::Buffer(body.data, body.size);
    const std::string_view id = buffer_.identifier();
    require(id == "XN00" || id == "XN01" || id == "XND1",
            "its identifier is not XN00, XN01 or XND1");
    is_extended_ = id == "XND1";
    root_ = buffer_.root();
  }

  Graph run() {
    for (const Table value : root_.vector<Table>(2)) add_value(value);
    for (const Table node : root_.vector<Table>(1)) add_node(node);
    require(!buffer_.damaged(), "an offset in it is out of range");
    return std::move(graph_);
  }

 private:
  depute_bytes constant(uint32_t index) {
    if (!inline_data_.data) {
      const auto storage = root_.vector<Table>(6)[index].vector<uint8_t>(0);
      require(!storage.empty(), "constant ", index, " is missing");
      return {storage.bytes(), storage.size()};
    }
    const Table entry = root_.vector<Table>(8)[index];
    require(bool(entry), "constant ", index, " is missing");
    const std::string_view key = entry.string(2);
    if (key.empty()) {
      return subrange(inline_data_, entry.get<uint64_t>(0), entry.get<uint64_t>(1), "a constant");
    }
    depute_bytes found = {};
    check_host(host_->named_data(host_, key.data(), &found));
    return found;
  }

  static depute_bytes checked_constant(depute_bytes data, size_t size, size_t alignment) {
    require(data.data && reinterpret_cast<uintptr_t>(data.data) % alignment == 0,
            "a constant is missing or not aligned to ", alignment, " bytes");
    return subrange(data, 0, size, "a constant");
  }

  void add_value(const Table& holder) {
    const uint8_t tag = holder.get<uint8_t>(0);
    require(tag == 1 || tag == 2, "a value is of the unknown kind ", tag);
    const Table quantized = tag == 2 ? holder.table(1) : Table();
    const Table tensor = tag == 2 ? quantized.table(0) : holder.table(1);
    const uint16_t type = tensor.get<uint16_t>(0);
    Value value;
    value.type = type < std::size(kTypes) ? kTypes[type] : xnn_datatype_invalid;
    value.has_fifth_bit = type == kGroupInt5 && is_extended_;
    if (value.has_fifth_bit) value.type = xnn_datatype_qbint4;
    if (value.type == xnn_datatype_invalid) {
      fail(DEPUTE_UNSUPPORTED, "a value has the unsupported type ", type);
    }
    value.shape = read_dims<size_t, uint32_t>(tensor, 2);
    value.declared_count = count(value.shape);
    const uint32_t flags = tensor.get<uint32_t>(5), data = tensor.get<uint32_t>(3);
    require(flags <= 2 && !(flags && data), "a value has the wrong flags, ", flags);
    value.is_input = flags == XNN_VALUE_FLAG_EXTERNAL_INPUT;
    value.is_output = flags == XNN_VALUE_FLAG_EXTERNAL_OUTPUT;
    if (flags) value.argument = tensor.get<uint32_t>(4);
    if (data) {
      size_t size = value.bytes();
      require(size > 0, "a constant is empty");
      if (value.type == xnn_datatype_qcint4 || value.type == xnn_datatype_qbint4) {
        require(value.shape.size() == 2, "4-bit weights have the shape ", value.shape);
        size = value.shape[0] * ((value.shape[1] + 1) / 2);
        require(!value.has_fifth_bit || value.shape[1] % 32 == 0, "5-bit weights have the shape ",
                value.shape);
        if (value.has_fifth_bit) size += size / 4;
      }
      value.data = checked_constant(constant(data), size, value.element_size());
    }
    require(quantized.get<uint8_t>(1) == scheme_of(value.type), "a value of type ", type,
            " has the wrong kind of quantization");
    read_quantization(value, quantized.table(2));
    // In the XN00 format, this field marks a float input as dynamically quantized.
    if (tensor.get<uint16_t>(7)) value.quantization.dynamic_dims = 1;
    const uint32_t id = tensor.get<uint32_t>(6);
    require(ids_.emplace(id, graph_.values.size()).second, "two values have the id ", id);
    graph_.values.push_back(std::move(value));
  }

  void read_quantization(Value& value, const Table& table) {
    Quantization& q = value.quantization;
    const Scheme scheme = scheme_of(value.type);
    if (scheme == kPerTensor) {
      q.scale = table.get<float>(0);
      q.zero_point = table.get<int32_t>(1);
      const int32_t lowest = value.type == xnn_datatype_quint8 ? 0 : -128;
      require(q.scale > 0 && q.scale < INFINITY && lowest <= q.zero_point &&
                  q.zero_point < lowest + 256,
              "a value has the scale ", q.scale, " and the zero point ", q.zero_point);
    } else if (scheme == kDynamic) {
      q.dynamic_dims = table.get<uint32_t>(0);
      require(q.dynamic_dims > 0, "dynamic quantization covers no dim");
    } else if (scheme != kUnquantized) {
      q.channel_dim = table.get<uint32_t>(1);
      require(value.is_constant() && q.channel_dim < value.shape.size(),
              "scales by channel need a constant with the dim ", q.channel_dim);
      if (value.type == xnn_datatype_qcint4 || scheme == kPerBlock) q.zero_point = 8;
      const auto listed = table.vector<float>(0);
      const uint32_t stored = table.get<uint32_t>(scheme == kPerBlock ? 4 : 2);
      q.scales = stored ? constant(stored) : depute_bytes{listed.bytes(), 4 * listed.size()};
      if (scheme == kPerChannel) {
        q.scales = checked_constant(q.scales, 4 * value.shape[q.channel_dim], 4);
        return;
      }
      q.block_size = table.get<uint32_t>(2);
      require(q.channel_dim == 0 && q.block_size && value.shape[1] % q.block_size == 0,
              "blocks of ", q.block_size, " do not fit weights of shape ", value.shape);
      if (!stored) q.scales = to_bfloat16(q.scales);
      q.scales = checked_constant(q.scales, 2 * (count(value.shape) / q.block_size), 2);
    }
  }

  depute_bytes to_bfloat16(depute_bytes f32) {
    const size_t size = f32.size / 4;
    auto* out = reinterpret_cast<char*>(graph_.owned.emplace_back(size + DEPUTE_OVERREAD).data());
    for (size_t i = 0; i < size; ++i) {
      const uint16_t rounded = (read<uint32_t>(f32, 4 * i) + 0x8000) >> 16;
      std::memcpy(out + 2 * i, &rounded, 2);
    }
    return {out, 2 * size};
  }

  ValueId value_at(const Table& table, int field) const {
    const auto found = ids_.find(table.get<uint32_t>(field));
    require(found != ids_.end(), "no value has the id ", table.get<uint32_t>(field));
    return found->second;
  }

  // Reads a node's input ids, output ids and flags, which are consecutive fields from `field` on.
  void connect(Node& node, const Table& table, int field, int inputs, int outputs = 1) const {
    for (int i = 0; i < inputs; ++i, ++field) {
      const bool no_bias = inputs == 3 && i == 2 && table.get<uint32_t>(field) == kNone;
      if (!no_bias) node.inputs.push_back(value_at(table, field));
    }
    for (int i = 0; i < outputs; ++i) node.outputs.push_back(value_at(table, field++));
    node.flags = table.get<uint32_t>(field);
  }

  void add_node(const Table& holder) {
    const uint8_t tag = holder.get<uint8_t>(0);
    if (tag == 0 || tag > (is_extended_ ? std::size(kKinds) : kStandardKinds + 1)) {
      fail(DEPUTE_UNSUPPORTED, "a node is of the unknown kind ", tag);
    }
    const NodeKind& kind =
        is_extended_ || tag <= kStandardKinds ? kKinds[tag - 1] : kNextStandardKind;
    Node node;
    node.name = kind.name;
    node.op = kind.op;
    node.function = kind.function;
    node.handle = holder.get<uint32_t>(2);
    if (const Table range = holder.table(3)) {
      node.low = range.get<float>(0);
      node.high = range.get<float>(1);
      require(node.low <= node.high, kind.name, " clamps to ", node.low, " and ", node.high);
    }
    read_fields(node, kind, holder.table(1));
    graph_.nodes.push_back(std::move(node));
  }

  void read_fields(Node& node, const NodeKind& kind, const Table& table) const {
    const auto number = [&](int field) { return table.get<uint32_t>(field); };
    const auto pair = [&](int field) { return std::array{number(field), number(field + 1)}; };
    const auto list = [&](int field) { return read_dims<int64_t, uint32_t>(table, field); };
    Window& window = node.window;
    const auto read_window = [&](bool strided) {
      window.pad_before = {number(0), number(3)};
      window.pad_after = {number(2), number(1)};
      window.kernel = pair(4);
      window.stride = strided ? pair(6) : window.kernel;
      // Average pools store a dilation of 0, which is ignored.
      if (strided && node.op != Op::kAveragePool) window.dilation = pair(8);
    };
    switch (kind.layout) {
      case Layout::kOneInput:
        return connect(node, table, 0, 1);
      case Layout::kTwoInputs:
        return connect(node, table, 0, 2);
      case Layout::kWeighted:
        return connect(node, table, 0, 3);
      case Layout::kAttention:
        return connect(node, table, 0, 5);
      case Layout::kScalar:
        node.scalar = table.get<float>(0);
        return connect(node, table, 1, 1);
      case Layout::kConv:
        read_window(true);
        window.group_inputs = number(10);
        window.group_outputs = number(11);
        window.groups = number(12);
        window.adjustment = pair(13);
        return connect(node, table, 15, 3);
      case Layout::kPool:
        read_window(true);
        return connect(node, table, 10, 1);
      case Layout::kArgMaxPool:
        read_window(false);
        return connect(node, table, 6, 1, 2);
      case Layout::kGlobalPool:
        node.first = {-3, -2};
        return connect(node, table, 0, 1);
      case Layout::kTranspose:
        node.first = list(1);
        return connect(node, table, 2, 1);
      case Layout::kResize:
        node.first = {number(0), number(1)};
        return connect(node, table, 2, 1);
      case Layout::kPad:
        node.first = list(0);
        node.second = list(1);
        node.scalar = table.get<float>(2);
        return connect(node, table, 3, 1);
      case Layout::kReshape:
        for (int64_t size : list(1)) node.first.push_back(size ? size : kInferSize);
        return connect(node, table, 2, 1);
      case Layout::kSlice:
        node.first = list(1);
        node.second = list(2);
        for (size_t i = 0; i < node.first.size() && i < node.second.size(); ++i) {
          node.second[i] = node.second[i] ? node.first[i] + node.second[i] : INT64_MAX;
        }
        return connect(node, table, 3, 1);
      case Layout::kConcat:
        node.first = {table.get<int32_t>(0)};
        for (int i = 0; i < kind.function; ++i) {
          node.inputs.push_back(value_at(table, i < 4 ? 1 + i : 7));
        }
        return connect(node, table, 5, 0);
      case Layout::kList:
        node.first = read_dims<int64_t, int64_t>(table, 0);
        return connect(node, table, 1, 1);
      case Layout::kTwoLists:
        node.first = read_dims<int64_t, int64_t>(table, 0);
        node.second = read_dims<int64_t, int64_t>(table, 1);
        return connect(node, table, 2, 1);
      case Layout::kGroupNorm:
        window.groups = number(0);
        node.scalar = table.get<float>(1);
        return connect(node, table, 2, 3);
    }
  }

  const depute_host* host_;
  depute_bytes inline_data_ = {};
  flat::Buffer buffer_;
  Table root_;
  bool is_extended_;
  std::unordered_map<uint32_t, ValueId> ids_;
  Graph graph_;
};

}  // namespace

Graph parse(const depute_host* host, depute_bytes blob) { return Parser(host, blob).run(); }

}  // namespace depute::xnnpack
