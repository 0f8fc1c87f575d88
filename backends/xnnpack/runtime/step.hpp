// A step runs one node. Most are XNNPACK's operators; a few are kernels of our own.
#pragma once

#include <memory>

#include "graph.hpp"
#include "session.hpp"

namespace depute::xnnpack {

class Step {
 public:
  Step(Session& session, const Graph& graph, const Node& node)
      : session_(session), graph_(graph), node_(node) {}
  virtual ~Step() = default;

  // Called when the graph's shapes have changed, unless the node's result is empty.
  virtual void reshape() {}
  // `data` is where each of the graph's values is in this run.
  virtual void run(void* const* data) = 0;

 protected:
  Session& session_;
  const Graph& graph_;
  const Node& node_;
};

std::unique_ptr<Step> make_operator(Session& session, const Graph& graph, const Node& node);

// These give null for a node that is left to XNNPACK.
std::unique_ptr<Step> make_depthwise(Session& session, const Graph& graph, const Node& node);
std::unique_ptr<Step> make_own_step(Session& session, const Graph& graph, const Node& node);

}  // namespace depute::xnnpack
