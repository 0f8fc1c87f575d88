// What the partitions of one loaded module share.
#pragma once

#include <pthreadpool.h>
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

struct Releaser {
  const depute_host* host;
  void operator()(void* memory) const { host->release(host, memory); }
};
using HostMemory = std::unique_ptr<void, Releaser>;

class Session {
 public:
  explicit Session(const depute_open_args& args);
  Session(const Session&) = delete;
  ~Session();

  // Nodes that would pack the same weights in the same way get the same object.
  std::shared_ptr<PackedWeights> packed_weights(const Graph& graph, const Node& node);

  HostMemory allocate(size_t bytes) const;
  // After the last thread's comes the shared one.
  char* room(size_t thread) const { return rooms + thread * room_step; }

  // Calls `body(index, thread)` for each index below `count`.
  template <class Body>
  void in_parallel(size_t count, Body body) {
    const auto task = [](void* closure, size_t thread, size_t index) {
      (*static_cast<Body*>(closure))(index, thread);
    };
    pthreadpool_parallelize_1d_with_thread(&pool, task, &body, count, 0);
  }

  const depute_host* const host;
  bool allows_winograd = true;
  // Each thread's room is at the same place for all steps, so that it stays in that core's cache.
  char* rooms = nullptr;
  size_t room_step = 0;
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
