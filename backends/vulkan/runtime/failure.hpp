// Errors are thrown inside the plugin, and become a status where they reach the C ABI.
#pragma once

#include "depute/detail/failure.hpp"

namespace depute::vulkan {

using failures::fail;
using failures::Failure;

// For what a well-formed blob always satisfies.
inline void require(bool condition, const char* otherwise) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the Vulkan blob is damaged: ", otherwise);
}

inline void check_host(depute_status status) {
  if (status != DEPUTE_OK) throw Failure{status, ""};
}

}  // namespace depute::vulkan
