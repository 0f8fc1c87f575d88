// One delegated subgraph. It checks each run's arguments, and copies them to and from the device.
#pragma once

#include "recording.hpp"

namespace depute::vulkan {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  void execute(const depute_execute_args& args);
  void reset() { session_.reset(blob_); }

 private:
  Session& session_;
  const Blob blob_;
  std::vector<int64_t> sizes_;
  // Whether the sizes have changed since the commands were recorded.
  bool stale_ = true;
  Recording recording_;
};

}  // namespace depute::vulkan
