// Errors are thrown inside the plugin, and become a status where they reach the C ABI.
#pragma once

#include "depute/detail/failure.hpp"

namespace depute::mps {

using failures::fail;
using failures::Failure;

// For what a well-formed blob always satisfies.
inline void require(bool condition, const char* otherwise) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the MPS blob is damaged: ", otherwise);
}

inline void check(depute_status of_host) {
  if (of_host != DEPUTE_OK) throw Failure{of_host, ""};
}

}  // namespace depute::mps
