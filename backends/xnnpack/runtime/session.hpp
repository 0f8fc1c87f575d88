// The state that all partitions of one loaded model share: threads, scratch and packed weights.
#pragma once

#include "library/library.hpp"
#include "settings.hpp"

namespace depute::xnnpack {

class Session {
 public:
  explicit Session(const depute_open_args& args)
      : host(started(args.host)), settings(args), pool{host, {}} {
    check(xnn_create_workspace(&workspace), "create a workspace");
  }

  Session(const Session&) = delete;
  ~Session() { xnn_release_workspace(workspace); }

  HostMemory allocate(size_t bytes) const {
    void* memory = host->allocate(host, bytes);
    if (!memory) fail(DEPUTE_OUT_OF_MEMORY, "cannot get ", bytes, " bytes for packed weights");
    return {memory, {host}};
  }

  char* scratch(size_t thread) const { return scratch_base + thread * scratch_stride; }
  char* shared_scratch() const { return scratch(host->threads); }

  // Calls `body(index, thread)` for each index below `count`.
  template <class Body>
  void parallel_for(size_t count, Body body) {
    const auto task = [](void* closure, size_t thread, size_t index) {
      (*static_cast<Body*>(closure))(index, thread);
    };
    pthreadpool_parallelize_1d_with_thread(&pool, task, &body, count, 0);
  }
  // Calls `body(begin, size)` for ranges of up to `tile` indices that together cover `count`.
  template <class Body>
  void parallel_for_tiles(size_t count, size_t tile, Body body) {
    const auto task = [](void* closure, size_t begin, size_t size) {
      (*static_cast<Body*>(closure))(begin, size);
    };
    pthreadpool_parallelize_1d_tile_1d(&pool, task, &body, count, tile, 0);
  }

  const depute_host* const host;
  const Settings settings;
  // A thread's scratch has the same address for all operators, so it stays in that core's cache.
  char* scratch_base = nullptr;
  size_t scratch_stride = 0;
  pthreadpool pool;
  // The temporary memory of XNNPACK's operators. The graph's tensors are not in it.
  xnn_workspace_t workspace = nullptr;
  WeightsCache weights_cache;

 private:
  static const depute_host* started(const depute_host* host) {
    use_host_memory(host);
    initialize_xnnpack();
    return host;
  }
};

}  // namespace depute::xnnpack
