// One delegated subgraph. Each run builds a lazy MLX graph from the instructions, and evaluates it.
#pragma once

#include "session.hpp"

namespace depute::mps {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  void execute(const depute_execute_args& args);
  void reset();

 private:
  enum class Kind { kTensorOp, kSizeOp, kConstant, kInput, kInputSize, kReadState, kWriteState };
  // What was resolved for one instruction at load time.
  struct Plan {
    Kind kind;
    const TensorOp* tensor_op = nullptr;
    SizeOp size_op = nullptr;
    std::optional<mx::array> constant = std::nullopt;
    // The index of the last instruction that reads this instruction's tensor.
    size_t last_use = 0;
  };
  struct Run;

  Plan plan(const Instruction& instruction, const depute_host* host);
  // Fails unless the host's memory limit allows `bytes` in addition to the constants.
  void reserve_memory(const depute_host* host, uint64_t bytes);
  void perform(size_t index, Run& run);

  Session& session_;
  Blob blob_;
  std::vector<Plan> plans_;
};

}  // namespace depute::mps
