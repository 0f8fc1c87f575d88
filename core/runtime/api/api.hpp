// Internals shared by the files that implement the C API: the struct of a loaded model, the last
// error, and helpers that read the caller's structs.
#pragma once

#include <cstring>

#ifdef DEPUTE_BARE_METAL
#include <optional>

#include "runtime/board/board_platform.hpp"
#include "runtime/executor/executor.hpp"

// On bare metal a module lives in the application's memory, and there is only one thread.
struct depute_module {
  depute::BoardPlatform platform;
  std::optional<depute::Executor> executor;
};
#else
#include "runtime/host/host_module.hpp"
#include "runtime/host/run_queue.hpp"

struct depute_module : depute::HostModule {
  ~depute_module() { started.wait(); }
  depute::RunQueue started;
};
#endif

namespace depute {

#ifdef DEPUTE_BARE_METAL
inline Message last_error;

struct ModuleLock {
  explicit ModuleLock(depute_module&) {}
};
#else
// Exported so that the Python extension and the shared library see the same variable.
__attribute__((visibility("default"))) inline thread_local Message last_error;

struct ModuleLock : std::lock_guard<RunMutex> {
  explicit ModuleLock(depute_module& module) : lock_guard((module.started.wait(), module.mutex)) {}
};
#endif

// The standard library throws when memory runs out, and no exception may reach a C caller.
template <class Call>
depute_status without_exceptions(const Call& call) {
#ifdef DEPUTE_BARE_METAL
  return call().code;
#else
  try {
    return call().code;
  } catch (const std::exception& error) {
    return last_error.fail(DEPUTE_OUT_OF_MEMORY, {error.what()}).code;
  }
#endif
}

inline Status refuse(MessageParts why) { return last_error.fail(DEPUTE_INVALID_ARGUMENT, why); }

// Finds the method for a run, and checks the number of its outputs.
Status find_to_run(const depute_module* module, const char* name, size_t outputs, Method*& method);
// Copies a run's results to `outputs`, or sets `last_error` if the run's `status` is a failure.
Status deliver(depute_module* module, const Method& method, Status status,
               Span<depute_argument> outputs);

// Copies the caller's struct, which may be from an older header and so be shorter. The fields past
// its `struct_size` are zeroed. `given` may be null.
template <class Struct>
Status read_struct(const Struct* given, const char* whose, Struct& copy) {
  copy = {};
  if (!given) return {};
  if (!DEPUTE_HAS(given, struct_size)) return refuse({"set the ", whose, " struct_size"});
  std::memcpy(&copy, given, std::min(given->struct_size, sizeof(copy)));
  return {};
}

// Starts a load: clears its result, and reads its options.
inline Status read_options(const depute_load_options* given, depute_module** result,
                           depute_load_options& options) {
  if (!result) return refuse({"there is nowhere to put the module"});
  *result = nullptr;
  return read_struct(given, "options'", options);
}

inline Verify verify_of(const depute_load_options& options) {
  if (options.verify) return Verify::kAlways;
  return options.flags & DEPUTE_LOAD_SKIP_CHECKSUM ? Verify::kNever : Verify::kIfPresent;
}

inline Status read_limits(const depute_limits* given, Limits& limits) {
  depute_limits set;
  DEPUTE_TRY(read_struct(given, "limits'", set));
  const auto either = [](uint64_t value, uint64_t otherwise) { return value ? value : otherwise; };
  limits = {either(set.memory, limits.memory),        either(set.rank, limits.rank),
            either(set.nesting, limits.nesting),      either(set.methods, limits.methods),
            either(set.inputs, limits.inputs),        either(set.items, limits.items),
            either(set.iterations, limits.iterations)};
  return {};
}

}  // namespace depute
