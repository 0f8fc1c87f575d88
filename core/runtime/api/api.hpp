// What the C API's files share.
#pragma once

#include <cstring>

// Each defines `depute_module`, `last_error`, `Turn` and `guarded`.
#ifdef DEPUTE_BARE_METAL
#include "runtime/api/board_handle.hpp"
#else
#include "runtime/api/host_handle.hpp"
#endif

namespace depute {

inline Status refuse(Pieces why) {
  last_error.clear();
  last_error.append(why);
  return {DEPUTE_INVALID_ARGUMENT};
}

// Starts a load: clears its result, and reads as much of the options as the caller knows.
inline Status read_options(const depute_load_options* given, depute_module** result,
                           depute_load_options& options) {
  if (!result) return refuse({"there is nowhere to put the module"});
  *result = nullptr;
  options = {};
  if (given && !DEPUTE_HAS(given, struct_size)) return refuse({"set the options' struct_size"});
  if (given) std::memcpy(&options, given, std::min(given->struct_size, sizeof(options)));
  return {};
}

inline Verify verify_of(const depute_load_options& options) {
  if (options.verify) return Verify::kAlways;
  return options.flags & DEPUTE_LOAD_SKIP_CHECKSUM ? Verify::kNever : Verify::kIfPresent;
}

inline Status read_limits(const depute_limits* given, Limits& limits) {
  if (!given) return {};
  if (!DEPUTE_HAS(given, struct_size)) return refuse({"set the limits' struct_size"});
  depute_limits set{};
  std::memcpy(&set, given, std::min(given->struct_size, sizeof(set)));
  const auto either = [](uint64_t value, uint64_t otherwise) { return value ? value : otherwise; };
  limits = {either(set.memory, limits.memory),        either(set.rank, limits.rank),
            either(set.nesting, limits.nesting),      either(set.methods, limits.methods),
            either(set.inputs, limits.inputs),        either(set.items, limits.items),
            either(set.iterations, limits.iterations)};
  return {};
}

}  // namespace depute
