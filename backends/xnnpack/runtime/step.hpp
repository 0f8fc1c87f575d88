// A step runs one node, or a few that follow each other: on XNNPACK, or on kernels of our own.
#pragma once

#include <algorithm>
#include <memory>

#include "graph.hpp"
#include "memory_plan.hpp"
#include "session.hpp"

namespace depute::xnnpack {

// Bytes of scratch memory that a step needs while it runs.
struct Room {
  size_t per_thread = 0, shared = 0;

  Room at_least(Room other) const {
    return {std::max(per_thread, other.per_thread), std::max(shared, other.shared)};
  }
};

class Step {
 public:
  Step(Session& session, const Graph& graph, const Node& node)
      : session_(session), graph_(graph), node_(node) {}
  virtual ~Step() = default;

  // Called when the graph's shapes have changed, unless the node's result is empty. A constructor
  // must not trust them.
  virtual void reshape() {}
  // Whether it is reshaped only once it is known to run alone, since merging needs nothing of it.
  virtual bool waits() const { return false; }
  virtual Access access() const { return access_of(node_); }
  virtual Room room() const { return {}; }
  // `data` is where each of the graph's values is in this run.
  virtual void run(void* const* data) = 0;

 protected:
  Session& session_;
  const Graph& graph_;
  const Node& node_;
};

std::unique_ptr<Step> make_operator(Session& session, const Graph& graph, const Node& node);
// For a node whose result has the bytes of its input.
std::unique_ptr<Step> make_alias(Session& session, const Graph& graph, const Node& node);

// These give null for a node that is left to XNNPACK.
std::unique_ptr<Step> make_depthwise(Session& session, const Graph& graph, const Node& node);
std::unique_ptr<Step> make_odd_depthwise(Session& session, const Graph& graph, const Node& node);
std::unique_ptr<Step> make_float_product(Session& session, const Graph& graph, const Node& node);
std::unique_ptr<Step> make_integer_product(Session& session, const Graph& graph, const Node& node);
std::unique_ptr<Step> make_own_step(Session& session, const Graph& graph, const Node& node);

}  // namespace depute::xnnpack
