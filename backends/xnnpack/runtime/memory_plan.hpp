// Where each value of a graph lives, for the graph's current shapes.
#pragma once

#include "graph.hpp"

namespace depute::xnnpack {

// What one step does with memory.
struct Access {
  std::vector<ValueId> reads, writes;
  // Those of `reads` that the result may overwrite, element by element.
  std::vector<ValueId> replaceable;
  // The result is the first of `reads`, in another shape.
  bool aliases = false;
};
Access access_of(const Node& node);

struct MemoryPlan {
  struct Place {
    // The constant, input or output whose memory the value shares, or kNone for scratch memory.
    ValueId host = kNone;
    size_t offset = 0;
  };
  std::vector<Place> places;
  size_t scratch_bytes = 0;
};

// Reshapes become aliases, and a step overwrites an input that it may, if nothing reads it later.
MemoryPlan plan_memory(const Graph& graph, const std::vector<Access>& steps);

}  // namespace depute::xnnpack
