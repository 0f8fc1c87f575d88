// The state that all partitions of one loaded model share, which is mostly the run-time options.
#pragma once

#include "ort.hpp"

namespace depute::qualcomm {

// The chip's name, such as "SM8650", or "" if the system does not give it.
std::string this_chip();

struct Session {
  explicit Session(const depute_open_args& args);

  // This machine's chip, as the option "soc" or else the system names it. Empty if it is unknown.
  std::string soc;
  Settings settings;
  // The total size of all partitions' input and output buffers, to check against the memory limit.
  uint64_t port_bytes = 0;
};

}  // namespace depute::qualcomm
