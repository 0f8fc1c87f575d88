#include "runtime/executor/method.hpp"

#include "runtime/loader/schema.hpp"

namespace depute {
namespace {

using flat::Table;
namespace kinds = schema::instruction;

constexpr std::string_view kViewName = "executorch_prim::et_view.default";

Status truth(Context& ctx, const Value& value, bool& result) {
  if (value.kind == DEPUTE_BOOLEAN) {
    result = value.as.integer;
    return {};
  }
  if (value.kind != DEPUTE_TENSOR || tensor_of(value).type() != DType::kBool) {
    return ctx.damaged("a condition is neither a bool nor a tensor of them");
  }
  const uint8_t* first = tensor_of(value).as<uint8_t>();
  result = std::all_of(first, first + tensor_of(value).numel(), [](uint8_t x) { return x; });
  return {};
}

// Makes a view empty. Otherwise, if a run skipped the instruction that sets the view, it could
// still point at the previous run's inputs.
void empty_view(StoredTensor& view) {
  alignas(64) static const char kNothing[DEPUTE_OVERREAD] = {};
  view.data = const_cast<char*>(kNothing);
  view.capacity = 0;
  std::fill_n(const_cast<int64_t*>(view.sizes), view.rank, 0);
}

}  // namespace

Status operator_name(Context& ctx, Table op, const char*& name) {
  const std::string_view base = op.string(schema::op::kName);
  const std::string_view overload = op.string(schema::op::kOverload);
  Span<char> text;
  DEPUTE_TRY(ctx.allocate(base.size() + overload.size() + 2, text));
  char* end = std::copy(base.begin(), base.end(), text.data());
  if (!overload.empty()) *end++ = '.';
  std::copy(overload.begin(), overload.end(), end);
  name = text.data();
  return {};
}

const Kernel* find_portable_kernel(std::string_view name) {
  for (KernelFamily family : portable_kernels()) {
    for (const Kernel& kernel : family()) {
      if (kernel.name && name == kernel.name) return &kernel;
    }
  }
  return nullptr;
}

Method::~Method() {
  if (!kBareMetal) devices_.release();
  for (const Instruction& instruction : instructions_) {
    if (instruction.delegate) instruction.delegate->destroy(plugins_);
  }
}

Status Method::load(const Program& program, Table plan, Arena& state) {
  metadata_ = program.method_metadata(plan.string(schema::plan::kName));
  DEPUTE_TRY(load_operators(plan));
  DEPUTE_TRY(values_.load(ctx_, program, plan, state));
  DEPUTE_TRY(inputs_.load(ctx_, values_, plan, metadata_));
  DEPUTE_TRY(values_.at(ctx_, plan.vector<int32_t>(schema::plan::kOutputs), outputs_));
  DEPUTE_TRY(ctx_.allocate(outputs_.size(), declared_outputs_));
  // Limit the outputs' total size. The caller makes a copy of each output, even if many outputs are
  // the same tensor.
  uint64_t output_bytes = 0;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Value& output = declared_outputs_[i] = *outputs_[i];
    if (output.kind == DEPUTE_TENSOR) output_bytes += stored(output).max_bytes();
    DEPUTE_TRY(ctx_.check_memory(output_bytes));
  }
  DEPUTE_TRY(load_instructions(program, plan));
  DEPUTE_TRY(bind_unplanned_tensors());
  if (!kBareMetal) DEPUTE_TRY(place_device_tensors());
  values_.set_initial_values();
  return program.check(ctx_);
}

Status Method::load_operators(Table plan) {
  const auto entries = plan.vector<Table>(schema::plan::kOperators);
  DEPUTE_TRY(ctx_.allocate(entries.size(), operators_));
  for (size_t i = 0; i < entries.size(); ++i) {
    Operator& op = operators_[i];
    DEPUTE_TRY(operator_name(ctx_, entries[i], op.name));
    if ((op.from_plugin = plugins_.kernel(op.name))) continue;
    if ((op.portable = find_portable_kernel(op.name))) continue;
    return ctx_.unsupported("the file needs a kernel for ", op.name, ". Register one, or load the ",
                            "plugin that has it, before the file; ", kIfKernelIsMissing);
  }
  return {};
}

Status Method::load_instructions(const Program& program, Table plan) {
  const auto chains = plan.vector<Table>(schema::plan::kChains);
  size_t count = 0;
  for (Table chain : chains) count += chain.vector<Table>(schema::chain::kInstructions).size();
  DEPUTE_TRY(ctx_.allocate(count, instructions_));
  size_t start = 0;
  for (Table chain : chains) {
    const auto entries = chain.vector<Table>(schema::chain::kInstructions);
    for (size_t i = 0; i < entries.size(); ++i) {
      const Status status = load_instruction(program, plan, entries[i], start, entries.size(),
                                             instructions_[start + i]);
      ctx_.rewind_scratch();
      DEPUTE_TRY(status);
    }
    start += entries.size();
  }
  return {};
}

Status Method::load_instruction(const Program& program, Table plan, Table entry, size_t chain_start,
                                size_t chain_size, Instruction& instruction) {
  const Table body = entry.table(schema::choice::kValue);
  instruction.kind = entry.get<uint8_t>(schema::choice::kTag);
  // Field 0 of every kind of instruction is an index. Field 1 is the arguments, or another index.
  const uint32_t index = body.get<int32_t>(0);
  switch (instruction.kind) {
    case kinds::kKernel:
      if (index >= operators_.size()) return ctx_.damaged("there is no operator ", index);
      instruction.op = &operators_[index];
      instruction.name = instruction.op->name;
      return values_.at(ctx_, body.vector<int32_t>(1), instruction.args);
    case kinds::kDelegate: {
      const auto delegates = plan.vector<Table>(schema::plan::kDelegates);
      if (index >= delegates.size()) return ctx_.damaged("there is no delegate ", index);
      instruction.name = delegates[index].string(schema::delegate::kId).data();
      DEPUTE_TRY(values_.at(ctx_, body.vector<int32_t>(1), instruction.args));
      Span<Delegate> memory;
      DEPUTE_TRY(ctx_.allocate(1, memory));
      instruction.delegate = memory.data();
      const uint64_t start = ctx_.platform().now_ns();
      DEPUTE_TRY(
          memory[0].init(ctx_, program, plugins_, delegates[index], name_, instruction.args));
      backends_ns_ += ctx_.platform().now_ns() - start;
      return {};
    }
    case kinds::kMove:
    case kinds::kJumpFalse: {
      Span<Value*> args;
      DEPUTE_TRY(ctx_.allocate(2, args));
      DEPUTE_TRY(values_.at(ctx_, index, args[0]));
      instruction.args = args;
      const uint32_t target = body.get<int32_t>(1);
      instruction.name = instruction.kind == kinds::kMove ? "move" : "jump";
      if (instruction.kind == kinds::kMove) return values_.at(ctx_, target, args[1]);
      instruction.destination = chain_start + target;
      return target <= chain_size ? Status{}
                                  : ctx_.damaged("a jump goes past the last instruction");
    }
    case kinds::kFree:
      instruction.name = "free";
      return {};
  }
  return ctx_.damaged("an instruction has the unknown kind ", instruction.kind);
}

// Handles the tensors that have no place in the memory plan. Inputs and views get their data at run
// time, and the rest are allocated here.
Status Method::bind_unplanned_tensors() {
  // Mark the inputs with a dummy address, so that the loop at the end does not allocate them.
  for (const Inputs::Input& input : inputs_.all()) {
    if (input.declared.kind == DEPUTE_TENSOR && !tensor_of(input.declared).data) {
      tensor_of(input.declared).data = this;
    }
  }
  DEPUTE_TRY(ctx_.allocate(instructions_.size(), views_));
  size_t view_count = 0;
  for (const Instruction& instruction : instructions_) {
    if (instruction.kind != kinds::kKernel || instruction.name != kViewName) continue;
    if (instruction.args.size() != 3 || instruction.args[2]->kind != DEPUTE_TENSOR) {
      return ctx_.damaged("a view has the wrong arguments");
    }
    StoredTensor& view = stored(*instruction.args[2]);
    if (view.initial || view.is_input) return ctx_.damaged("a view is a buffer or an input");
    view.storage = StoredTensor::kView;
    view.dynamic = true;
    empty_view(view);
    views_[view_count++] = &view;
  }
  views_ = views_.first(view_count);
  bool jumps = false;
  for (const Instruction& instruction : instructions_) {
    jumps |= instruction.kind == kinds::kJumpFalse;
    if (instruction.kind != kinds::kMove) continue;
    // Refuse a move into a view. The view instruction would then act on the tensor that was moved
    // in, and permanently change that tensor's data pointer.
    const Value& target = *instruction.args[1];
    if (target.kind == DEPUTE_TENSOR && stored(target).storage == StoredTensor::kView) {
      return ctx_.damaged("a move replaces a view");
    }
  }
  if (jumps) DEPUTE_TRY(values_.take_snapshot(ctx_));
  for (StoredTensor& tensor : values_.tensors()) {
    if (tensor.data) continue;
    tensor.capacity = tensor.max_bytes();
    DEPUTE_TRY(ctx_.allocate_data(tensor.capacity, tensor.data));
  }
  return {};
}

Status Method::place_device_tensors() {
  DEPUTE_TRY(devices_.begin());
  for (const Instruction& instruction : instructions_) {
    if (instruction.delegate) {
      devices_.visit(*instruction.delegate, instruction.args);
    } else {
      // `args` always has two slots for a jump, but only the first, the condition, is set.
      const bool is_jump = instruction.kind == kinds::kJumpFalse;
      devices_.visit(is_jump ? instruction.args.first(1) : instruction.args, instruction.op);
    }
  }
  return devices_.allocate(outputs_);
}

Status Method::execute(const Instruction& instruction, size_t& next) {
  const Values args = instruction.args;
  switch (instruction.kind) {
    case kinds::kKernel: {
      if (const Kernel* portable = instruction.op->portable) {
        DEPUTE_TRY(check_overlaps(ctx_, *portable, args));
        return portable->run(ctx_, args);
      }
      const depute_kernel* kernel = instruction.op->from_plugin;
      const depute_kernel_args call{sizeof(call), plugins_.host(), kernel->user_data, args.data(),
                                    args.size()};
      return plugins_.call([&] { return kernel->run(&call); });
    }
    case kinds::kDelegate: {
      void* const* buffers = nullptr;
      if (!kBareMetal) DEPUTE_TRY(devices_.buffers_for(*instruction.delegate, args, buffers));
      return instruction.delegate->execute(ctx_, plugins_, buffers);
    }
    case kinds::kMove:
      *args[1] = *args[0];
      break;
    case kinds::kJumpFalse: {
      bool condition = false;
      DEPUTE_TRY(truth(ctx_, *args[0], condition));
      if (!condition) next = instruction.destination;
    }
  }
  return {};
}

// Passes an instruction's results to the debugger. A kernel's last argument is what it returns.
void Method::report_results(const Instruction& instruction) {
  const Values args = instruction.args;
  if (args.empty() || !(instruction.op || instruction.delegate)) return;
  Values results =
      args.from(instruction.op ? args.size() - 1 : instruction.delegate->input_count());
  if (instruction.op && results[0]->kind == DEPUTE_LIST) {
    results = {results[0]->as.items, results[0]->length};
  }
  for (const Value* result : results) {
    if (result->kind == DEPUTE_TENSOR) ctx_.platform().value(-1, tensor_of(*result));
  }
}

Status Method::add_location(Status failure, size_t index) {
  const Instruction& instruction = instructions_[index];
  if (!instruction.delegate) ctx_.message().prepend({instruction.name, ": "});
  const auto origins = metadata_.vector<std::string_view>(schema::method::kOrigins);
  if (index < origins.size() && !origins[index].empty()) {
    ctx_.message().append({"\n  at ", origins[index]});
  }
  return failure;
}

Status Method::run(Arguments given, Arguments destinations) {
  for (StoredTensor* view : views_) empty_view(*view);
  Arguments inputs = given;
  if (!kBareMetal) DEPUTE_TRY(devices_.bind(inputs, outputs_, destinations));
  DEPUTE_TRY(inputs_.bind(ctx_, values_, inputs));
  const Status status = execute_all();
  status.ok() ? inputs_.write_back(inputs) : values_.roll_back();
  return kBareMetal || !status.ok() ? status : devices_.finish(given, outputs_, destinations);
}

Status Method::execute_all() {
  Platform& platform = ctx_.platform();
  const bool profiling = platform.profiling();
  uint64_t iterations = 0;
  for (size_t next = 0; next < instructions_.size();) {
    const size_t index = next++;
    const uint64_t start = profiling ? platform.now_ns() : 0;
    const Status status = execute(instructions_[index], next);
    ctx_.rewind_scratch();
    if (!status.ok()) return add_location(status, index);
    if (profiling) {
      if (platform.watching()) report_results(instructions_[index]);
      platform.event({sizeof(depute_event), instructions_[index].name, static_cast<int64_t>(index),
                      start, platform.now_ns()});
    }
    // Check after the last instruction too, since cancelling may have cut it short.
    if (next < instructions_.size() ? ctx_.stopping() : ctx_.cancelled.load()) {
      return {DEPUTE_CANCELLED};
    }
    if (next <= index && ++iterations > ctx_.limits.iterations) {
      return add_location(
          ctx_.over_limit("iterations", ctx_.limits.iterations, iterations, "loop iterations"),
          index);
    }
  }
  return {};
}

void Method::abandon_backends() {
  devices_.abandon();
  for (const Instruction& instruction : instructions_) {
    if (instruction.delegate) instruction.delegate->abandon();
  }
}

Status Method::restart_backends(const Program& program) {
  values_.roll_back();
  for (StoredTensor& tensor : values_.tensors()) {
    std::copy_n(tensor.max_sizes, tensor.rank, const_cast<int64_t*>(tensor.sizes));
  }
  for (const Instruction& instruction : instructions_) {
    if (Delegate* delegate = instruction.delegate) {
      delegate->destroy(plugins_);
      DEPUTE_TRY(
          delegate->init(ctx_, program, plugins_, delegate->table(), name_, instruction.args));
    }
  }
  devices_.release();
  return place_device_tensors();
}

// Zeroes the arenas that may hold mutable buffers. A file without depute's metadata was written by
// ExecuTorch, and may keep them in any arena.
void Method::clear_state() { values_.clear(metadata_ ? schema::kStateArena : 1); }

Status Method::restore_state() {
  values_.set_initial_values();
  for (const Instruction& instruction : instructions_) {
    if (instruction.delegate) DEPUTE_TRY(instruction.delegate->reset(plugins_));
  }
  return {};
}

}  // namespace depute
