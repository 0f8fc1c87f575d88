// Where each value of a graph lives, for the graph's current shapes.
#pragma once

#include "graph.hpp"

namespace depute::xnnpack {

struct MemoryPlan {
  struct Place {
    // The constant, input or output whose memory the value shares, or kNone for scratch memory.
    ValueId host = kNone;
    size_t offset = 0;
  };
  std::vector<Place> places;
  size_t scratch_bytes = 0;
};

// Reshapes become aliases, and elementwise nodes overwrite an input that nothing reads later.
MemoryPlan plan_memory(const Graph& graph);

}  // namespace depute::xnnpack
