#include "partition.hpp"

#include <cstring>

namespace depute::mps {
namespace {

// MLX reuses the memory of an array that nothing else holds, so it never gets the host's own.
mx::array copied(const void* data, const mx::Shape& shape, mx::Dtype dtype) {
  const size_t bytes = byte_count(shape, dtype);
  mx::array made(mx::allocator::malloc(bytes), shape, dtype);
  if (bytes > 0) std::memcpy(made.data<char>(), data, bytes);
  return made;
}

const depute_value& input(const depute_execute_args& args, const Call& call, depute_kind kind) {
  const size_t index = call.wide(0);
  require(index < args.input_count && args.inputs[index]->kind == kind, "an input is missing");
  return *args.inputs[index];
}

mx::array input_tensor(const depute_execute_args& args, const Call& call) {
  const depute_tensor& tensor = *input(args, call, DEPUTE_TENSOR).as.tensor;
  require(dtype_of(tensor.dtype) == call.dtype(), "an input has another dtype");
  const Call sizes{call.step, call.stream, {}, {tensor.sizes, tensor.sizes + tensor.rank}};
  return copied(tensor.data, sizes.shape(), call.dtype());
}

}  // namespace

struct Partition::Run {
  const depute_execute_args& args;
  std::vector<std::optional<mx::array>> tensors;
  std::vector<int64_t> sizes;
  std::map<std::string, mx::array> written;
  // Of the results that are still needed, as if none were a view.
  uint64_t bytes = 0;

  const mx::array& tensor(size_t index) const {
    require(tensors[index].has_value(), "a size is read as a tensor");
    return *tensors[index];
  }
};

Partition::Partition(Session& session, const depute_init_args& args)
    : session_(session), blob_(parse(args.blob)) {
  if (*args.output_count == DEPUTE_UNKNOWN_COUNT) *args.output_count = blob_.outputs.size();
  require(*args.output_count == blob_.outputs.size(), "it has other outputs than its call");
  for (const Step& step : blob_.steps) {
    for (uint32_t used : step.tensors) plans_[used].needed_until = plans_.size();
    plans_.push_back(plan(step, args.host));
  }
  for (uint32_t output : blob_.outputs) plans_[output].needed_until = plans_.size();
}

Partition::Plan Partition::plan(const Step& step, const depute_host* host) {
  if (const TensorOp* op = find_tensor_op(step.op)) return {Kind::kTensorOp, op};
  if (const SizeOp op = find_size_op(step.op)) return {Kind::kSizeOp, nullptr, op};
  if (step.op == "input") return {Kind::kInput};
  if (step.op == "input_size") return {Kind::kInputSize};
  if (step.op == "read_state") return {Kind::kReadState};
  if (step.op == "write_state") return {Kind::kWriteState};
  if (step.op != "constant") {
    fail(DEPUTE_UNSUPPORTED, "the MPS blob has a step that this release lacks; upgrade depute-mps");
  }
  const Call call{step, session_.stream, {}, step.numbers};
  const auto load = [&](depute_bytes data) {
    require(data.size == byte_count(call.shape(), call.dtype()), "a weight has the wrong size");
    afford(host, data.size);
    session_.constant_bytes += data.size;
    return copied(data.data, call.shape(), call.dtype());
  };
  if (step.name.empty()) return {Kind::kConstant, nullptr, nullptr, load(step.data)};
  if (!session_.weights.contains(step.name)) {
    depute_bytes data;
    check_host(host->named_data(host, step.name.c_str(), &data));
    session_.weights.emplace(step.name, load(data));
    host->discard(host, data);
  }
  return {Kind::kConstant, nullptr, nullptr, session_.weights.at(step.name)};
}

void Partition::afford(const depute_host* host, uint64_t bytes) {
  bytes += session_.constant_bytes;
  if (bytes <= session_.allowed_bytes) return;
  check_memory(host, bytes, "its tensors");
  session_.allowed_bytes = bytes;
}

void Partition::perform(size_t index, Run& run) {
  const Step& step = blob_.steps[index];
  const Plan& plan = plans_[index];
  Call call{step, session_.stream, {}, step.numbers};
  for (uint32_t used : step.tensors) call.tensors.push_back(run.tensor(used));
  for (uint32_t at : step.varying) call.numbers[at] = run.sizes[step.numbers[at]];
  for (uint32_t used : step.tensors) {
    if (plans_[used].needed_until != index || !run.tensors[used]) continue;
    if (plans_[used].kind == Kind::kTensorOp) run.bytes -= run.tensors[used]->nbytes();
    run.tensors[used].reset();
  }
  std::optional<mx::array>& result = run.tensors[index];
  switch (plan.kind) {
    case Kind::kTensorOp:
      result = (*plan.tensor_op)(call);
      afford(run.args.host, run.bytes += byte_count(result->shape(), result->dtype()));
      // No kernel is launched for an empty result.
      if (result->size() == 0) result = copied(nullptr, result->shape(), result->dtype());
      break;
    case Kind::kSizeOp:
      run.sizes[index] = plan.size_op(call);
      break;
    case Kind::kConstant:
      result = plan.constant;
      break;
    case Kind::kInput:
      result = input_tensor(run.args, call);
      break;
    case Kind::kInputSize:
      run.sizes[index] = input(run.args, call, DEPUTE_INT).as.integer;
      break;
    case Kind::kReadState: {
      const auto held = session_.buffers.find(step.name);
      const mx::array& now = held == session_.buffers.end() ? call[0] : held->second;
      // Another method may compute in another precision.
      result = mx::astype(now, call.dtype(), call.stream);
      break;
    }
    case Kind::kWriteState:
      run.written.insert_or_assign(step.name, call[0]);
      break;
  }
}

void Partition::execute(const depute_execute_args& args) {
  const depute_host* host = args.host;
  const size_t count = plans_.size();
  Run run{args, std::vector<std::optional<mx::array>>(count), std::vector<int64_t>(count), {}};
  const bool profiling = host->profiling(host);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t start = profiling ? host->now_ns(host) : 0;
    check_cancelled(host);
    perform(i, run);
    if (profiling && plans_[i].kind == Kind::kTensorOp) {
      run.tensors[i]->eval();
      const Step& step = blob_.steps[i];
      const depute_event event{sizeof(event), step.op.c_str(), step.handle, start,
                               host->now_ns(host)};
      host->event(host, &event);
    }
  }

  std::vector<mx::array> results;
  for (size_t i = 0; i < args.output_count; ++i) {
    const mx::array& made = run.tensor(blob_.outputs[i]);
    const depute_value& output = *args.outputs[i];
    require(output.kind == DEPUTE_TENSOR && dtype_of(output.as.tensor->dtype) == made.dtype(),
            "an output has another dtype");
    const std::vector<int64_t> sizes(made.shape().begin(), made.shape().end());
    check_host(host->resize(host, output.as.tensor, sizes.data(), sizes.size()));
    results.push_back(mx::contiguous(made, false, session_.stream));
  }
  // Every check has passed. With its old value let go first, MLX updates a buffer in place.
  run.tensors.clear();
  for (const auto& [name, value] : run.written) {
    session_.buffers.insert_or_assign(name, value);
    results.push_back(value);
  }
  mx::eval(results);
  for (size_t i = 0; i < args.output_count; ++i) {
    if (const size_t bytes = results[i].nbytes()) {
      std::memcpy(args.outputs[i]->as.tensor->data, results[i].data<char>(), bytes);
    }
  }
}

void Partition::reset() {
  for (size_t i = 0; i < plans_.size(); ++i) {
    const bool holds = plans_[i].kind == Kind::kReadState || plans_[i].kind == Kind::kWriteState;
    if (holds) session_.buffers.erase(blob_.steps[i].name);
  }
}

}  // namespace depute::mps
