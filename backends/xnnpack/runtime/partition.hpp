// One blob, ready to run.
#pragma once

#include "memory_plan.hpp"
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
    // Among the inputs, or among the outputs.
    size_t index;
    // The blob's own shape. ExecuTorch writes that of a 0-d tensor as [1].
    Shape declared;
    // The sizes that an input came with, or that an output gets.
    std::vector<int64_t> sizes;
  };

  void find_arguments(const depute_init_args& args);
  void read_input(Argument& input, const depute_tensor& tensor);
  void infer_all_shapes();
  void size_output(Argument& output, const depute_tensor& tensor);
  void prepare();
  void run_stages();
  void show_result(const Node& node) const;

  Session& session_;
  Graph graph_;
  std::vector<Argument> inputs_, outputs_;
  size_t input_count_ = 0;
  // One for each node.
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Stage> stages_;
  Room room_;
  MemoryPlan plan_;
  // Whether the stages and the plan fit the sizes in `inputs_`.
  bool prepared_ = false;
  // The bytes of the largest tensor that the host has agreed to.
  size_t largest_allowed_ = 0;
  // Where each value is in this run.
  std::vector<void*> data_;
};

}  // namespace depute::xnnpack
