// What the partitions of a module share: the run-time options.
#pragma once

#include "ort.hpp"

namespace depute::qualcomm {

struct Session {
  explicit Session(const depute_open_args& args);

  // The chip of this machine, or the one to emulate. Empty if it is not known.
  std::string soc;
  Settings settings;
  // What the partitions' inputs and outputs take in the HTP's dtypes.
  uint64_t port_bytes = 0;
};

}  // namespace depute::qualcomm
