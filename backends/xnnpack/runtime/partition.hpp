// A Partition is one delegated subgraph. It parses its blob, creates the operators, plans their
// memory, and runs them.
#pragma once

#include "schedule.hpp"

namespace depute::xnnpack {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  Partition(const Partition&) = delete;

  void execute(const depute_execute_args& args);

 private:
  struct Argument {
    ValueId id;
    // The position among the inputs, or among the outputs.
    size_t index;
    // The shape in the blob. ExecuTorch writes the shape of a 0-d tensor as [1].
    Shape declared;
    // The tensor's sizes in the latest run.
    std::vector<int64_t> sizes;
  };

  void find_arguments(const depute_init_args& args);
  void read_input(Argument& input, const depute_tensor& tensor);
  void infer_all_shapes();
  void size_output(Argument& output, const depute_tensor& tensor);
  size_t largest_tensor() const;
  void prepare();
  void run_stages();
  void report_result(const Node& node) const;

  Session& session_;
  Graph graph_;
  std::vector<Argument> inputs_, outputs_;
  size_t input_count_ = 0;
  std::vector<std::unique_ptr<Operator>> operators_;
  std::vector<Stage> stages_;
  ScratchSize scratch_size_;
  MemoryPlan plan_;
  // Whether `stages_` and `plan_` are valid for the sizes in `inputs_`.
  bool prepared_ = false;
  // The size in bytes of the largest tensor that the host's memory limit has allowed so far.
  size_t largest_allowed_ = 0;
  std::vector<void*> data_;
};

}  // namespace depute::xnnpack
