// Errors are exceptions inside the plugin, and become a status in plugin.cpp.
#pragma once

#include <depute/backend.h>

#include <sstream>
#include <string>

namespace depute::qualcomm {

struct Failure {
  depute_status status;
  std::string message;
};

template <class... Parts>
[[noreturn]] void fail(depute_status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure{status, message.str()};
}

}  // namespace depute::qualcomm
