// Choices that change only speed.
#pragma once

#include "graph.hpp"
#include "pool.hpp"

namespace depute::xnnpack {

// Replaces those of XNNPACK's kernels that are slow on this CPU. Call it once, before any is used.
void install_kernels();

// For the node's current shapes.
LoopHints loop_hints(const Graph& graph, const Node& node);

}  // namespace depute::xnnpack
