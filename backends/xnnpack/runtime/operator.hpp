// An Operator runs one node of the graph, or several fused nodes, on XNNPACK or on our own kernels.
#pragma once

#include <algorithm>

#include "graph/memory_plan.hpp"
#include "session.hpp"

namespace depute::xnnpack {

// The bytes of scratch memory that an operator needs while it runs.
struct ScratchSize {
  size_t per_thread = 0, shared = 0;

  ScratchSize at_least(ScratchSize other) const {
    return {std::max(per_thread, other.per_thread), std::max(shared, other.shared)};
  }
};

class Operator {
 public:
  Operator(Session& session, const Graph& graph, const Node& node)
      : session_(session), graph_(graph), node_(node) {}
  virtual ~Operator() = default;

  // Called whenever the graph's shapes have changed, unless the node's output is empty. The shapes
  // have not been validated when the constructor runs, so shape-dependent work belongs here.
  virtual void reshape() {}
  // Whether to delay `reshape` until after fusion, and skip it if the node has been fused away.
  virtual bool reshapes_after_fusion() const { return false; }
  // Fuses the node that reads the output, if it is an activation that this operator can apply. The
  // next `reshape` undoes the fusion.
  virtual bool fuse_activation(const Node&) { return false; }
  virtual Access access() const { return access_of(node_); }
  virtual ScratchSize scratch_size() const { return {}; }
  // `data[id]` is the address of the graph's value `id` in this run.
  virtual void run(void* const* data) = 0;

 protected:
  Session& session_;
  const Graph& graph_;
  const Node& node_;
};

}  // namespace depute::xnnpack
