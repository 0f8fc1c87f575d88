// What the partitions of one loaded module share.
#pragma once

#include <xnnpack.h>

#include <memory>
#include <string>
#include <unordered_map>

#include "graph.hpp"
#include "pool.hpp"

namespace depute::xnnpack {

// One node's weights in the order that its kernel reads them. XNNPACK sees a cache of one entry.
class PackedWeights {
 public:
  explicit PackedWeights(const depute_host* host);
  PackedWeights(const PackedWeights&) = delete;
  ~PackedWeights();

  xnn_weights_cache_t cache() { return &provider_; }

 private:
  const depute_host* host_;
  xnn_weights_cache_provider provider_ = {};
  void* data_ = nullptr;
  size_t size_ = 0;
  bool filled_ = false;
};

class Session {
 public:
  explicit Session(const depute_host* host);
  Session(const Session&) = delete;
  ~Session();

  // Nodes that would pack the same weights in the same way get the same object.
  std::shared_ptr<PackedWeights> packed_weights(const Graph& graph, const Node& node);

  const depute_host* const host;
  pthreadpool pool;
  // What operators need while they run. Tensors are in the host's scratch memory.
  xnn_workspace_t workspace = nullptr;

 private:
  std::unordered_map<std::string, std::weak_ptr<PackedWeights>> packed_;
};

// Fails if XNNPACK cannot run on this CPU.
void initialize();

// Fails unless XNNPACK succeeded.
void check(xnn_status status, const char* doing);

}  // namespace depute::xnnpack
