// The interface through which the rest of the plugin uses the XNNPACK library.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "graph/graph.hpp"
#include "patches/patches.hpp"

namespace depute::xnnpack {

class Operator;
class Session;

// Starts XNNPACK and applies our patches. Fails if XNNPACK cannot run on this CPU.
void initialize_xnnpack();

// Fails with "XNNPACK cannot `doing`" or a similar message, unless `status` is success.
void check(xnn_status status, const char* doing);

std::unique_ptr<Operator> make_xnnpack_operator(Session&, const Graph&, const Node&);

LoopHints loop_hints(const Graph& graph, const Node& node);

// Gives nodes that pack the same weights in the same way one shared copy of the packed weights.
class WeightsCache {
 public:
  // Returns an XNNPACK weights cache that holds only this node's weights.
  std::shared_ptr<xnn_weights_cache_provider> entry(const depute_host*, const Graph&, const Node&);

 private:
  std::unordered_map<std::string, std::weak_ptr<xnn_weights_cache_provider>> entries_;
};

}  // namespace depute::xnnpack
