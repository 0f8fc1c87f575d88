#include "partition.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

namespace depute::xnnpack {
namespace {

bool holds(const depute_tensor& tensor, const Value& value) {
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

// An argmax gives 32-bit indices, in a tensor that is planned for 64.
void widen_indices(void* data, size_t size) {
  for (char* bytes = static_cast<char*>(data); size-- > 0;) {
    uint32_t narrow;
    std::memcpy(&narrow, bytes + 4 * size, 4);
    const int64_t wide = narrow;
    std::memcpy(bytes + 8 * size, &wide, 8);
  }
}

// It is checked in each run too, since a file's instructions may put any value in its place.
depute_tensor& tensor_for(const Value& value, const depute_value& argument) {
  require(argument.kind == DEPUTE_TENSOR && holds(*argument.as.tensor, value), "argument ",
          value.argument, " is not a tensor of XNNPACK's type ", int(value.type));
  return *argument.as.tensor;
}

Shape shape_of(const depute_tensor& tensor) { return {tensor.sizes, tensor.sizes + tensor.rank}; }

template <class Action>
void at_node(const Node& node, Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    fail(failure.status, node.name, " (node ", node.handle, "): ", failure.message);
  }
}

}  // namespace

Partition::Partition(Session& session, const depute_init_args& args) try : session_(session) {
  take_memory_from(session.host);
  graph_ = parse(session.host, args.blob);
  normalize(graph_);
  find_arguments(args);
  for (const Node& node : graph_.nodes) {
    auto step = make_own_step(session, graph_, node);
    steps_.push_back(step ? std::move(step) : make_operator(session, graph_, node));
  }
  for (const Value& value : graph_.values) data_.push_back(const_cast<void*>(value.data.data));

  for (Argument& input : inputs_) read_input(input, *args.args[input.index]->as.tensor);
  infer_all_shapes();
  for (Argument& output : outputs_) {
    const depute_tensor& planned = *args.args[input_count_ + output.index]->as.tensor;
    size_output(output, planned);
    require(count(graph_.values[output.id].shape) <= count(shape_of(planned)), "output ",
            output.index, " would be ", output.sizes, ", but is planned as ", shape_of(planned));
  }
  prepare();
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
  // A damaged size could cost minutes and gigabytes, so results must be no larger than declared.
  // ExecuTorch may declare the example's sizes in place of the bounds, which inputs can then pass.
  const bool bounded = std::all_of(inputs_.begin(), inputs_.end(), [&](const Argument& input) {
    const Shape& shape = graph_.values[input.id].shape;
    return std::equal(shape.begin(), shape.end(), input.declared.begin(), std::less_equal());
  });
  for (const Node& node : graph_.nodes) {
    at_node(node, [&] {
      infer_shapes(graph_, node);
      const Value& result = graph_.output(node);
      require(!bounded || count(result.shape) <= result.declared_count, "its result, ",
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

void Partition::prepare() {
  // Steps take time to size their work, so a tensor that could never be made is refused first.
  size_t largest = 0;
  for (const Node& node : graph_.nodes) largest = std::max(largest, graph_.output(node).bytes());
  if (largest > largest_allowed_) check_memory(session_.host, largest, "one of its tensors");
  largest_allowed_ = std::max(largest_allowed_, largest);
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Node& node = graph_.nodes[i];
    if (steps_[i]->waits() || count(graph_.output(node).shape) == 0) continue;
    at_node(node, [&] { steps_[i]->reshape(); });
  }
  stages_ = schedule(session_, graph_, steps_);
  std::vector<Access> accesses;
  room_ = {};
  for (const Stage& stage : stages_) {
    if (stage.step && stage.step->waits()) at_node(*stage.node, [&] { stage.step->reshape(); });
    accesses.push_back(stage.step ? stage.step->access() : access_of(*stage.node));
    if (stage.step) room_ = room_.at_least(stage.step->room());
  }
  session_.room_step = std::max<size_t>(session_.room_step, round_up(room_.per_thread, 64));
  plan_ = plan_memory(graph_, accesses);
  prepared_ = true;
}

void Partition::execute(const depute_execute_args& args) {
  const depute_host* host = session_.host;
  take_memory_from(host);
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

  const size_t rooms = count({host->threads, session_.room_step}) + round_up(room_.shared, 64);
  const size_t bytes = rooms + plan_.scratch_bytes;
  char* scratch = bytes ? static_cast<char*>(host->scratch(host, bytes)) : nullptr;
  if (bytes && !scratch) fail(DEPUTE_OUT_OF_MEMORY, "cannot get ", bytes, " bytes for tensors");
  session_.rooms = scratch;
  scratch += rooms;
  for (size_t id = 0; id < data_.size(); ++id) {
    const MemoryPlan::Place& place = plan_.places[id];
    data_[id] = place.host == kNone ? scratch + place.offset : data_[place.host];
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
    if (!stage.step) continue;
    check_cancelled(host);
    const Node& node = *stage.node;
    const uint64_t start = profiling ? host->now_ns(host) : 0;
    session_.pool.hints = stage.hints;
    at_node(node, [&] { stage.step->run(data_.data()); });
    if (profiling) {
      const depute_event event = {sizeof(event), node.name, node.handle, start, host->now_ns(host)};
      host->event(host, &event);
      if (DEPUTE_HAS(host, value) && host->watching(host)) show_result(*stage.last);
    }
  }
}

void Partition::show_result(const Node& node) const {
  const Value& value = graph_.output(node);
  const std::vector<int64_t> sizes(value.shape.begin(), value.shape.end());
  for (depute_dtype dtype : {DEPUTE_FLOAT32, DEPUTE_FLOAT16, DEPUTE_INT8, DEPUTE_UINT8}) {
    const depute_tensor tensor = {data_[node.outputs[0]], sizes.data(), int32_t(sizes.size()),
                                  dtype};
    if (holds(tensor, value)) session_.host->value(session_.host, node.handle, &tensor);
  }
}

}  // namespace depute::xnnpack
