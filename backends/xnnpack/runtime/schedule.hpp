// Fuses the operators of adjacent nodes, where that saves writing a tensor to memory.
#pragma once

#include "operator.hpp"

namespace depute::xnnpack {

// One call of an operator, which covers one node or several fused nodes.
struct Stage {
  // The first node. Errors and profiling events are reported under its name.
  const Node* node;
  // Null if the output is empty.
  Operator* op;
  LoopHints hints;
  // Owns `op` if fusion created it.
  std::unique_ptr<Operator> fused;
  // The node whose output the stage produces.
  const Node* last = node;
};

// `operators` has one entry per node. Call `reshape` beforehand on each operator that can be fused.
std::vector<Stage> schedule(Session& session, const Graph& graph,
                            const std::vector<std::unique_ptr<Operator>>& operators);

}  // namespace depute::xnnpack
