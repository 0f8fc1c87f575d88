// Errors are thrown inside the plugin, and become a status where they reach the C ABI.
#pragma once

#include <sstream>
#include <string>

#include "depute/backend.h"

namespace depute::mps {

struct Failure {
  depute_status status;
  // Empty if the host has recorded its own.
  std::string message;
};

template <class... Parts>
[[noreturn]] void fail(depute_status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure{status, message.str()};
}

// For what a well-formed blob always satisfies.
inline void require(bool condition, const char* otherwise) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the MPS blob is damaged: ", otherwise);
}

inline void check(depute_status of_host) {
  if (of_host != DEPUTE_OK) throw Failure{of_host, ""};
}

}  // namespace depute::mps
