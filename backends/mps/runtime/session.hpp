// What the partitions of one loaded module share.
#pragma once

#include <map>
#include <string>

#include "ops.hpp"

namespace depute::mps {

struct Session {
  explicit Session(const depute_open_args& args);

  mx::Stream stream;
  // By the key of their named data.
  std::map<std::string, mx::array> weights;
  // By name. A buffer that is not here has its initial value.
  std::map<std::string, mx::array> buffers;
  // The bytes of all constants, and the most that the host has agreed to with a run's tensors.
  uint64_t constant_bytes = 0, allowed_bytes = 0;
};

}  // namespace depute::mps
