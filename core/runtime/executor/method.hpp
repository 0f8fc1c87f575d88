// Method: one entry point of a program, such as "forward", with its values and instructions.
#pragma once

#include "runtime/executor/device_tensors.hpp"
#include "runtime/kernel.hpp"

namespace depute {

// Joins an operator's name and overload: "aten::add" and "out" give "aten::add.out".
Status operator_name(Context& ctx, flat::Table op, const char*& name);
const Kernel* find_portable_kernel(std::string_view name);

class Method {
 public:
  Method(Context& ctx, Plugins& plugins, const char* name)
      : ctx_(ctx), plugins_(plugins), name_(name) {}
  ~Method();

  Status load(const Program& program, flat::Table plan, Arena& state);
  // The outputs are valid until the next run.
  Status run(Arguments inputs, Arguments destinations);
  void clear_state();
  Status restore_state();
  // For a child process that was forked during a run: `abandon_backends` leaks the delegates'
  // state, and `restart_backends` recreates it.
  void abandon_backends();
  Status restart_backends(const Program& program);

  const char* name() const { return name_; }
  flat::Table metadata() const { return metadata_; }
  Span<const Inputs::Input> inputs() const { return inputs_.all(); }
  Values outputs() const { return outputs_; }
  Span<StoredTensor> tensors() const { return values_.tensors(); }
  Span<const Value> declared_outputs() const { return declared_outputs_; }
  // The time that `load` spent in backends.
  uint64_t backends_ns() const { return backends_ns_; }

 private:
  struct Operator {
    const char* name;
    const Kernel* portable;
    const depute_kernel* from_plugin;
  };
  struct Instruction {
    uint8_t kind;
    const char* name;
    Values args;
    const Operator* op;
    Delegate* delegate;
    size_t destination;
  };

  Status load_operators(flat::Table plan);
  Status load_instructions(const Program& program, flat::Table plan);
  Status load_instruction(const Program& program, flat::Table plan, flat::Table entry,
                          size_t chain_start, size_t chain_size, Instruction& instruction);
  Status bind_unplanned_tensors();
  Status place_device_tensors();
  Status execute_all();
  Status execute(const Instruction& instruction, size_t& next);
  void report_results(const Instruction& instruction);
  Status add_location(Status failure, size_t index);

  Context& ctx_;
  Plugins& plugins_;
  const char* name_;
  flat::Table metadata_;
  ValueTable values_;
  Inputs inputs_;
  Values outputs_;
  Span<Value> declared_outputs_;
  Span<Operator> operators_;
  Span<Instruction> instructions_;
  // The outputs of view instructions, which point at other tensors' memory.
  Span<StoredTensor*> views_;
  uint64_t backends_ns_ = 0;
  DeviceTensors devices_{ctx_, plugins_, values_, inputs_};
};

}  // namespace depute
