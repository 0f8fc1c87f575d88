#include "partition.hpp"

#include <cstring>

namespace depute::mps {
namespace {

// MLX may overwrite an array that has no other owner, so it gets a copy of the host's memory.
mx::array copy_to_mlx(const void* data, const mx::Shape& shape, mx::Dtype dtype) {
  const size_t bytes = byte_count(shape, dtype);
  mx::array result(mx::allocator::malloc(bytes), shape, dtype);
  if (bytes > 0) std::memcpy(result.data<char>(), data, bytes);
  return result;
}

const depute_value& input(const depute_execute_args& args, const Call& call, depute_kind kind) {
  const size_t index = call.int64(0);
  check_blob(index < args.input_count && args.inputs[index]->kind == kind, "an input is missing");
  return *args.inputs[index];
}

mx::array input_tensor(const depute_execute_args& args, const Call& call) {
  const depute_tensor& tensor = *input(args, call, DEPUTE_TENSOR).as.tensor;
  check_blob(dtype_of(tensor.dtype) == call.dtype(), "an input has another dtype");
  const Call sizes{call.instruction, call.stream, {}, {tensor.sizes, tensor.sizes + tensor.rank}};
  return copy_to_mlx(tensor.data, sizes.shape(), call.dtype());
}

}  // namespace

struct Partition::Run {
  const depute_execute_args& args;
  std::vector<std::optional<mx::array>> tensors;
  std::vector<int64_t> sizes;
  std::map<std::string, mx::array> written;
  // The total size of the live intermediate tensors, counting views as copies.
  uint64_t bytes = 0;

  const mx::array& tensor(size_t index) const {
    check_blob(tensors[index].has_value(), "a size is read as a tensor");
    return *tensors[index];
  }
};

Partition::Partition(Session& session, const depute_init_args& args)
    : session_(session), blob_(parse(args.blob)) {
  if (*args.output_count == DEPUTE_UNKNOWN_COUNT) *args.output_count = blob_.outputs.size();
  check_blob(*args.output_count == blob_.outputs.size(), "its outputs do not match the call");
  for (const Instruction& instruction : blob_.instructions) {
    for (uint32_t used : instruction.tensors) plans_[used].last_use = plans_.size();
    plans_.push_back(plan(instruction, args.host));
  }
  for (uint32_t output : blob_.outputs) plans_[output].last_use = plans_.size();
}

Partition::Plan Partition::plan(const Instruction& instruction, const depute_host* host) {
  if (const TensorOp* op = find_tensor_op(instruction.op)) return {Kind::kTensorOp, op};
  if (const SizeOp op = find_size_op(instruction.op)) return {Kind::kSizeOp, nullptr, op};
  if (instruction.op == "input") return {Kind::kInput};
  if (instruction.op == "input_size") return {Kind::kInputSize};
  if (instruction.op == "read_state") return {Kind::kReadState};
  if (instruction.op == "write_state") return {Kind::kWriteState};
  if (instruction.op != "constant") {
    fail(DEPUTE_UNSUPPORTED,
         "the MPS blob has an instruction that this release lacks; upgrade depute-mps");
  }
  const Call call{instruction, session_.stream, {}, instruction.numbers};
  const auto load = [&](depute_bytes data) {
    check_blob(data.size == byte_count(call.shape(), call.dtype()), "a weight has the wrong size");
    reserve_memory(host, data.size);
    session_.constant_bytes += data.size;
    return copy_to_mlx(data.data, call.shape(), call.dtype());
  };
  if (instruction.name.empty()) return {Kind::kConstant, nullptr, nullptr, load(instruction.data)};
  if (!session_.weights.contains(instruction.name)) {
    depute_bytes data;
    check_host(host->named_data(host, instruction.name.c_str(), &data));
    session_.weights.emplace(instruction.name, load(data));
    host->discard(host, data);
  }
  return {Kind::kConstant, nullptr, nullptr, session_.weights.at(instruction.name)};
}

void Partition::reserve_memory(const depute_host* host, uint64_t bytes) {
  bytes += session_.constant_bytes;
  if (bytes <= session_.allowed_bytes) return;
  check_memory(host, bytes, "its tensors");
  session_.allowed_bytes = bytes;
}

void Partition::perform(size_t index, Run& run) {
  const Instruction& instruction = blob_.instructions[index];
  const Plan& plan = plans_[index];
  Call call{instruction, session_.stream, {}, instruction.numbers};
  for (uint32_t used : instruction.tensors) call.tensors.push_back(run.tensor(used));
  for (uint32_t at : instruction.varying) call.numbers[at] = run.sizes[instruction.numbers[at]];
  for (uint32_t used : instruction.tensors) {
    if (plans_[used].last_use != index || !run.tensors[used]) continue;
    if (plans_[used].kind == Kind::kTensorOp) run.bytes -= run.tensors[used]->nbytes();
    run.tensors[used].reset();
  }
  std::optional<mx::array>& result = run.tensors[index];
  switch (plan.kind) {
    case Kind::kTensorOp:
      result = (*plan.tensor_op)(call);
      run.bytes += byte_count(result->shape(), result->dtype());
      reserve_memory(run.args.host, run.bytes + temporary_bytes(call, *result));
      // Replace an empty result with a ready-made array, so that MLX launches no kernel for it.
      if (result->size() == 0) result = copy_to_mlx(nullptr, result->shape(), result->dtype());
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
      const auto held = session_.buffers.find(instruction.name);
      const mx::array& now = held == session_.buffers.end() ? call[0] : held->second;
      // The buffer may have been written by a method that was exported with another precision.
      result = mx::astype(now, call.dtype(), call.stream);
      break;
    }
    case Kind::kWriteState:
      run.written.insert_or_assign(instruction.name, call[0]);
      break;
  }
}

void Partition::execute(const depute_execute_args& args) {
  // Disable TF32. On a GPU with matrix units, it would round an fp32 matmul's operands to 10 bits.
  const mx::config::ScopedUpdate full_precision(mx::config::ConfigDict{{"MLX_ENABLE_TF32", 0}});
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
      const Instruction& instruction = blob_.instructions[i];
      const depute_event event{sizeof(event), instruction.op.c_str(), instruction.handle, start,
                               host->now_ns(host)};
      host->event(host, &event);
    }
  }

  std::vector<mx::array> results;
  for (size_t i = 0; i < args.output_count; ++i) {
    const mx::array& result = run.tensor(blob_.outputs[i]);
    const depute_value& output = *args.outputs[i];
    check_blob(output.kind == DEPUTE_TENSOR && dtype_of(output.as.tensor->dtype) == result.dtype(),
               "an output has another dtype");
    const std::vector<int64_t> sizes(result.shape().begin(), result.shape().end());
    check_host(host->resize(host, output.as.tensor, sizes.data(), sizes.size()));
    results.push_back(mx::contiguous(result, false, session_.stream));
  }
  // Commit the mutable buffers only now that every check has passed. Dropping the references to a
  // buffer's old value first lets MLX update the buffer in place.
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
    if (holds) session_.buffers.erase(blob_.instructions[i].name);
  }
}

}  // namespace depute::mps
