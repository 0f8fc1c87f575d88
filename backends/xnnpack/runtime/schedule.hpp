// Merges the steps of nodes that follow each other, where that keeps a tensor out of memory.
#pragma once

#include "step.hpp"

namespace depute::xnnpack {

struct Stage {
  // The first, for errors and events.
  const Node* node;
  // Null if the result is empty.
  Step* step;
  LoopHints hints;
  // If `step` was made by merging.
  std::unique_ptr<Step> owned;
  // The node whose result the stage gives.
  const Node* last = node;
};

// `steps` has one for each node, which has been given the graph's current shapes.
std::vector<Stage> schedule(Session& session, const Graph& graph,
                            const std::vector<std::unique_ptr<Step>>& steps);

}  // namespace depute::xnnpack
