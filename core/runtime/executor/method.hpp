// One method of a program, ready to run.
#pragma once

#include "runtime/executor/delegate.hpp"
#include "runtime/executor/inputs.hpp"
#include "runtime/kernel.hpp"

namespace depute {

// "aten::add" and "out" make "aten::add.out".
Status operator_name(Context& ctx, flat::Table op, const char*& name);
const Kernel* find_portable_kernel(std::string_view name);

class Method {
 public:
  Method(Context& ctx, Plugins& plugins, const char* name)
      : ctx_(ctx), plugins_(plugins), name_(name) {}
  ~Method();

  Status load(const Program& program, flat::Table plan, Arena& state);
  // The outputs last until the next run.
  Status run(Arguments inputs);
  void clear_state();
  Status restore_state();
  // See Executor::abandon_run.
  void abandon_backends();
  Status restart_backends(const Program& program);

  const char* name() const { return name_; }
  flat::Table metadata() const { return metadata_; }
  Span<const Inputs::Input> inputs() const { return inputs_.all(); }
  Values outputs() const { return outputs_; }
  Span<StoredTensor> tensors() const { return values_.tensors(); }
  Span<const Value> declared_outputs() const { return declared_outputs_; }
  // How much of `load` the backends took.
  uint64_t backends_ns() const { return backends_ns_; }

 private:
  struct Operator {
    const char* name;
    const Kernel* portable;
    const depute_kernel* plugged;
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
  Status bind_the_rest();
  Status execute_all();
  Status execute(const Instruction& instruction, size_t& next);
  void show_results(const Instruction& instruction);
  Status locate(Status failure, size_t index);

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
  // Tensors that an instruction points at another's memory.
  Span<StoredTensor*> views_;
  uint64_t backends_ns_ = 0;
};

}  // namespace depute
