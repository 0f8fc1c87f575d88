// The state that all partitions of one loaded model share.
#pragma once

#include <map>

#include "ops.hpp"

namespace depute::mps {

struct Session {
  explicit Session(const depute_open_args& args);

  mx::Stream stream;
  // The weights, by their key in the named data.
  std::map<std::string, mx::array> weights;
  // The mutable buffers, by name. A buffer that is absent still has its initial value.
  std::map<std::string, mx::array> buffers;
  // The size of all constants, and the largest total that has passed the host's memory limit.
  uint64_t constant_bytes = 0, allowed_bytes = 0;
};

}  // namespace depute::mps
