// The C API's module on bare metal: it lives in the application's memory, and has one thread.
#pragma once

#include <optional>

#include "runtime/board/board_platform.hpp"
#include "runtime/executor/executor.hpp"

struct depute_module {
  depute::BoardPlatform platform;
  std::optional<depute::Executor> executor;
};

namespace depute {

inline Message last_error;

struct Turn {
  explicit Turn(depute_module&) {}
};

template <class Call>
depute_status guarded(const Call& call) {
  return call().code;
}

}  // namespace depute
