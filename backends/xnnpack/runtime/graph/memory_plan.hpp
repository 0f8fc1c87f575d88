// Plans where each value of a graph is stored, for the graph's current shapes.
#pragma once

#include "graph.hpp"

namespace depute::xnnpack {

// The values that one operator reads and writes.
struct Access {
  std::vector<ValueId> reads, writes;
  // The inputs that the output may overwrite in place.
  std::vector<ValueId> overwritable;
  // Whether the output is a view of the first input.
  bool aliases = false;
};
Access access_of(const Node& node);

struct MemoryPlan {
  struct Place {
    // The constant, input or output whose memory the value shares, or kNone for the scratch arena.
    ValueId owner = kNone;
    size_t offset = 0;
  };
  std::vector<Place> places;
  size_t scratch_bytes = 0;
};

// Views share their input's memory, and an in-place operator reuses an input that dies there.
// Every other value gets the lowest free offset, so that few bytes are touched and stay in cache.
MemoryPlan plan_memory(const Graph& graph, const std::vector<Access>& accesses);

}  // namespace depute::xnnpack
