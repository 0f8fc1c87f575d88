// The C API's module, where there are threads and exceptions.
#pragma once

#include "runtime/host/host_module.hpp"

struct depute_module : depute::HostModule {};

namespace depute {

inline thread_local Message last_error;

struct Turn : std::lock_guard<RunMutex> {
  explicit Turn(depute_module& module) : lock_guard(module.mutex) {}
};

// The standard library throws when memory runs out, and C cannot catch.
template <class Call>
depute_status guarded(const Call& call) {
  try {
    return call().code;
  } catch (const std::exception& error) {
    last_error.clear();
    last_error.append({error.what()});
    return DEPUTE_OUT_OF_MEMORY;
  }
}

}  // namespace depute
