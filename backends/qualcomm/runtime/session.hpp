// The state that all partitions of one loaded model share, which is mostly the run-time options.
#pragma once

#include "ort.hpp"

namespace depute::qualcomm {

// The chip's name, such as "SM8650", or "" if the system does not give it.
std::string this_chip();

struct Session {
  explicit Session(const depute_open_args& args);

  // The chip of this machine, or the one to emulate. Empty if it is not known.
  std::string soc;
  Settings settings;
  // The bytes of all partitions' staging buffers, for the host's memory limit.
  uint64_t port_bytes = 0;
};

}  // namespace depute::qualcomm
