// Errors are thrown inside a plugin, and become a status where they reach the C ABI.
// For depute's own backends: this is no part of the public API.
#pragma once

#include <exception>
#include <new>
#include <sstream>
#include <string>

#include "depute/backend.h"

namespace depute::failures {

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

template <class Action>
depute_status status_of(const depute_host* host, const char* out_of_memory,
                        Action action) noexcept {
  try {
    action();
    return DEPUTE_OK;
  } catch (const Failure& failure) {
    if (failure.message.empty()) return failure.status;
    return host->fail(host, failure.status, failure.message.c_str());
  } catch (const std::bad_alloc&) {
    return host->fail(host, DEPUTE_OUT_OF_MEMORY, out_of_memory);
  } catch (const std::exception& error) {
    return host->fail(host, DEPUTE_BACKEND_FAILED, error.what());
  }
}

}  // namespace depute::failures
