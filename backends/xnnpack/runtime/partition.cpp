// Loads and runs one delegated subgraph. Shape inference, fusion and memory planning are redone
// only when an input's shape changes.
#include "partition.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

#include "kernels/kernels.hpp"

namespace depute::xnnpack {
namespace {

// At load, shapes are at their upper bounds, which may be far above any real input. Planning takes
// memory in proportion to the shapes. So if any tensor has more bytes than this, planning is put
// off until the first run.
constexpr size_t kMaxPlannedAtLoad = 16 << 20;

bool can_hold(const depute_tensor& tensor, const Value& value) {
  switch (tensor.dtype) {
    case DEPUTE_FLOAT32:
      return value.type == xnn_datatype_fp32;
    case DEPUTE_FLOAT16:
      return value.type == xnn_datatype_fp16;
    case DEPUTE_INT8:
      return value.type == xnn_datatype_qint8;
    case DEPUTE_UINT8:
      return value.type == xnn_datatype_quint8;
    case DEPUTE_INT64:
      return value.is_output && value.element_size() == 4;
    default:
      return false;
  }
}

// Converts argmax's 32-bit indices, in place, to the int64 that the output tensor has.
void widen_indices(void* data, size_t size) {
  for (char* bytes = static_cast<char*>(data); size-- > 0;) {
    uint32_t narrow;
    std::memcpy(&narrow, bytes + 4 * size, 4);
    const int64_t wide = narrow;
    std::memcpy(bytes + 8 * size, &wide, 8);
  }
}

// Returns the argument's tensor. Its type is checked in each run, since a malformed file can pass
// any value as the argument.
depute_tensor& tensor_for(const Value& value, const depute_value& argument) {
  require(argument.kind == DEPUTE_TENSOR && can_hold(*argument.as.tensor, value), "argument ",
          value.argument, " is not a tensor of XNNPACK's type ", int(value.type));
  return *argument.as.tensor;
}

Shape shape_of(const depute_tensor& tensor) { return {tensor.sizes, tensor.sizes + tensor.rank}; }

template <class Action>
void with_node_context(const Node& node, Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    fail(failure.status, node.name, " (node ", node.handle, "): ", failure.message);
  }
}

// Our own kernels take the nodes that they support, and XNNPACK takes the rest.
std::unique_ptr<Operator> make_operator(Session& session, const Graph& graph, const Node& node) {
  if (auto op = make_data_movement(session, graph, node)) return op;
  if (graph.output(node).type == xnn_datatype_fp16)
    return make_xnnpack_operator(session, graph, node);
  for (const auto make :
       {make_depthwise, make_small_groups, make_f32_gemm, make_quantized_gemm, make_group_norm,
        make_column_sum, make_unary_rows, make_special_value_safe}) {
    if (auto op = make(session, graph, node)) return op;
  }
  return make_xnnpack_operator(session, graph, node);
}

}  // namespace

Partition::Partition(Session& session, const depute_init_args& args) try : session_(session) {
  use_host_memory(session.host);
  graph_ = parse(session.host, args.blob);
  const Settings& settings = session.settings;
  normalize(graph_, settings.own_quantized);
  fold_padding(graph_);
  if (settings.fp16) compute_in_fp16(graph_);
  if (settings.fuses && !settings.fp16) fuse_silu(graph_);
  find_arguments(args);
  for (const Node& node : graph_.nodes) operators_.push_back(make_operator(session, graph_, node));
  for (const Value& value : graph_.values) data_.push_back(const_cast<void*>(value.data.data));

  for (Argument& input : inputs_) read_input(input, *args.args[input.index]->as.tensor);
  infer_all_shapes();
  for (Argument& output : outputs_) {
    const depute_tensor& planned = *args.args[input_count_ + output.index]->as.tensor;
    size_output(output, planned);
    require(count(graph_.values[output.id].shape) <= count(shape_of(planned)), "output ",
            output.index, " would be ", output.sizes, ", but is planned as ", shape_of(planned));
  }
  if (settings.plans_at_load || largest_tensor() <= kMaxPlannedAtLoad) prepare();
} catch (Failure& failure) {
  if (!failure.message.empty()) failure.message.insert(0, "cannot load the XNNPACK blob: ");
}

void Partition::find_arguments(const depute_init_args& args) {
  size_t& outputs = *args.output_count;
  const size_t written = std::count_if(graph_.values.begin(), graph_.values.end(),
                                       [](const Value& value) { return value.is_output; });
  if (outputs == DEPUTE_UNKNOWN_COUNT) outputs = written;
  require(written > 0 && written == outputs && outputs <= args.arg_count, "it writes ", written,
          " outputs, but the call has ", std::min(outputs, args.arg_count));
  input_count_ = args.arg_count - outputs;
  std::vector<bool> taken(args.arg_count);
  for (ValueId id = 0; id < graph_.values.size(); ++id) {
    const Value& value = graph_.values[id];
    if (!value.is_input && !value.is_output) continue;
    const size_t at = value.argument;
    require(at < args.arg_count && value.is_input == (at < input_count_) &&
                !(value.is_output && taken[at]),
            "it misplaces argument ", at, " of a call with ", input_count_, " inputs and ", outputs,
            " outputs");
    taken[at] = true;
    tensor_for(value, *args.args[at]);
    (value.is_input ? inputs_ : outputs_)
        .push_back({id, value.is_input ? at : at - input_count_, value.shape, {}});
  }
}

void Partition::read_input(Argument& input, const depute_tensor& tensor) {
  prepared_ = false;
  input.sizes.assign(tensor.sizes, tensor.sizes + tensor.rank);
  Shape shape = shape_of(tensor);
  if (count(shape) == count(input.declared) && shape.size() != input.declared.size()) {
    shape = input.declared;
  }
  require(shape.size() == input.declared.size(), "input ", input.index, " has the shape ", shape,
          "; expected one like ", input.declared);
  graph_.values[input.id].shape = shape;
}

void Partition::infer_all_shapes() {
  // A corrupt size could cost minutes and gigabytes, so no result may exceed its declared size.
  // The check is skipped if an input exceeds its own declared shape, which is legal: ExecuTorch
  // may declare the example input's sizes instead of the upper bounds.
  const bool bounded = std::all_of(inputs_.begin(), inputs_.end(), [&](const Argument& input) {
    const Shape& shape = graph_.values[input.id].shape;
    return std::equal(shape.begin(), shape.end(), input.declared.begin(), std::less_equal());
  });
  for (const Node& node : graph_.nodes) {
    with_node_context(node, [&] {
      infer_shapes(graph_, node);
      const Value& result = graph_.output(node);
      require(!bounded || count(result.shape) <= result.declared_count, "the result, ",
              result.shape, ", is declared with ", result.declared_count, " elements");
    });
  }
}

void Partition::size_output(Argument& output, const depute_tensor& tensor) {
  Shape shape = graph_.values[output.id].shape;
  const Shape given = shape_of(tensor);
  if (shape.size() != given.size() && count(shape) == count(given)) shape = given;
  require(shape.size() == given.size(), "output ", output.index, " would have the shape ", shape,
          "; expected one like ", given);
  output.sizes.assign(shape.begin(), shape.end());
}

size_t Partition::largest_tensor() const {
  size_t largest = 0;
  for (const Node& node : graph_.nodes) largest = std::max(largest, graph_.output(node).bytes());
  return largest;
}

void Partition::prepare() {
  // Reshaping takes time in proportion to the sizes, so first refuse tensors that cannot fit.
  const size_t largest = largest_tensor();
  if (largest > largest_allowed_) check_memory(session_.host, largest, "one tensor");
  largest_allowed_ = std::max(largest_allowed_, largest);
  for (size_t i = 0; i < operators_.size(); ++i) {
    const Node& node = graph_.nodes[i];
    if (operators_[i]->reshapes_after_fusion() || count(graph_.output(node).shape) == 0) continue;
    with_node_context(node, [&] { operators_[i]->reshape(); });
  }
  stages_ = schedule(session_, graph_, operators_);
  std::vector<Access> accesses;
  scratch_size_ = {};
  for (const Stage& stage : stages_) {
    if (stage.op && stage.op->reshapes_after_fusion())
      with_node_context(*stage.node, [&] { stage.op->reshape(); });
    accesses.push_back(stage.op ? stage.op->access() : access_of(*stage.node));
    if (stage.op) scratch_size_ = scratch_size_.at_least(stage.op->scratch_size());
  }
  session_.scratch_stride =
      std::max<size_t>(session_.scratch_stride, round_up(scratch_size_.per_thread, 64));
  plan_ = plan_memory(graph_, accesses);
  prepared_ = true;
}

void Partition::execute(const depute_execute_args& args) {
  const depute_host* host = session_.host;
  use_host_memory(host);
  for (Argument& input : inputs_) {
    const depute_tensor& tensor = tensor_for(graph_.values[input.id], *args.inputs[input.index]);
    const int64_t *sizes = tensor.sizes, *end = sizes + tensor.rank;
    if (!prepared_ || !std::equal(sizes, end, input.sizes.begin(), input.sizes.end())) {
      read_input(input, tensor);
    }
    data_[input.id] = tensor.data;
  }
  if (!prepared_) infer_all_shapes();
  for (Argument& output : outputs_) {
    depute_tensor* tensor = &tensor_for(graph_.values[output.id], *args.outputs[output.index]);
    if (!prepared_) size_output(output, *tensor);
    const std::vector<int64_t>& sizes = output.sizes;
    if (!std::equal(sizes.begin(), sizes.end(), tensor->sizes, tensor->sizes + tensor->rank)) {
      check_host(host->resize(host, tensor, sizes.data(), sizes.size()));
    }
    data_[output.id] = tensor->data;
  }
  if (!prepared_) prepare();

  const size_t operator_bytes =
      count({host->threads, session_.scratch_stride}) + round_up(scratch_size_.shared, 64);
  const size_t bytes = operator_bytes + plan_.scratch_bytes;
  char* scratch = bytes ? static_cast<char*>(host->scratch(host, bytes)) : nullptr;
  if (bytes && !scratch) fail(DEPUTE_OUT_OF_MEMORY, "cannot get ", bytes, " bytes for tensors");
  session_.scratch_base = scratch;
  scratch += operator_bytes;
  for (size_t id = 0; id < data_.size(); ++id) {
    const MemoryPlan::Place& place = plan_.places[id];
    data_[id] = place.owner == kNone ? scratch + place.offset : data_[place.owner];
  }
  run_stages();
  for (const Argument& output : outputs_) {
    if (args.outputs[output.index]->as.tensor->dtype != DEPUTE_INT64) continue;
    widen_indices(data_[output.id], count(graph_.values[output.id].shape));
  }
}

void Partition::run_stages() {
  const depute_host* host = session_.host;
  const bool profiling = host->profiling(host);
  for (const Stage& stage : stages_) {
    if (!stage.op) continue;
    check_cancelled(host);
    const Node& node = *stage.node;
    const uint64_t start = profiling ? host->now_ns(host) : 0;
    session_.pool.hints = stage.hints;
    with_node_context(node, [&] { stage.op->run(data_.data()); });
    if (profiling) {
      const depute_event event = {sizeof(event), node.name, node.handle, start, host->now_ns(host)};
      host->event(host, &event);
      if (DEPUTE_HAS(host, value) && host->watching(host)) report_result(*stage.last);
    }
  }
}

void Partition::report_result(const Node& node) const {
  const Value& value = graph_.output(node);
  const std::vector<int64_t> sizes(value.shape.begin(), value.shape.end());
  for (depute_dtype dtype : {DEPUTE_FLOAT32, DEPUTE_FLOAT16, DEPUTE_INT8, DEPUTE_UINT8}) {
    const depute_tensor tensor = {data_[node.outputs[0]], sizes.data(), int32_t(sizes.size()),
                                  dtype};
    if (can_hold(tensor, value)) session_.host->value(session_.host, node.handle, &tensor);
  }
}

}  // namespace depute::xnnpack
