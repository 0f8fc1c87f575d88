// Error handling for a C++ backend: throw with `fail`, and catch with `status_of` at the C ABI.
#pragma once

#include <cstdio>
#include <exception>
#include <filesystem>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "depute/backend.h"

// The inline namespace keeps these names distinct from the runtime's when both are linked together.
namespace depute {
inline namespace for_backends {

struct Failure {
  depute_status status;
  // Empty if the runtime has already recorded the reason.
  std::string message;
};

inline void print(std::string& out, const std::filesystem::path& path) {
  const auto text = path.u8string();
  out.append(text.begin(), text.end());
}

// This avoids streams, which add 500 KB to a plugin that links the C++ library statically.
template <class Part>
void print(std::string& out, const Part& part) {
  if constexpr (std::is_floating_point_v<Part>) {
    char digits[32];
    out.append(digits, std::snprintf(digits, sizeof(digits), "%g", double(part)));
  } else if constexpr (std::is_enum_v<Part>) {
    out += std::to_string(static_cast<long long>(part));
  } else if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
    out += std::to_string(part);
  } else if constexpr (std::is_pointer_v<Part>) {
    out += part ? part : "";
  } else if constexpr (std::is_same_v<Part, char> ||
                       std::is_convertible_v<const Part&, std::string_view>) {
    out += part;
  } else {
    const char* separator = "";
    out += '[';
    for (const auto& item : part) print(out += std::exchange(separator, ", "), item);
    out += ']';
  }
}

// Throws a Failure whose message is `parts`, joined. A part is a string, a number, a path or a
// list of those. The runtime adds the backend's name to the message.
template <class... Parts>
#ifdef __GNUC__
[[gnu::cold, gnu::noinline]]
#endif
[[noreturn]] void fail(depute_status status, const Parts&... parts) {
  std::string message;
  (for_backends::print(message, parts), ...);
  throw Failure{status, message};
}

// Checks a condition that every valid file meets, and fails with DEPUTE_INVALID_FILE otherwise.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(DEPUTE_INVALID_FILE, parts...);
}

// Throws if a function of depute_host failed. The message that it recorded is kept.
inline void check_host(depute_status status) {
  if (status != DEPUTE_OK) throw Failure{status, ""};
}

// Throws if the application has cancelled this run.
inline void check_cancelled(const depute_host* host) {
  if (DEPUTE_HAS(host, cancelled) && host->cancelled(host)) throw Failure{DEPUTE_CANCELLED, ""};
}

// Applies the host's memory limit to `bytes` that a device or a vendor's library will allocate for
// `purpose`. The check allocates and frees a block without touching it, which is cheap.
inline void check_memory(const depute_host* host, uint64_t bytes, const char* purpose) {
  constexpr uint64_t kNegligible = 32 << 20;
  if (bytes <= kNegligible) return;
  void* block = bytes <= SIZE_MAX / 2 ? host->allocate(host, bytes) : nullptr;
  if (!block) {
    fail(DEPUTE_OUT_OF_MEMORY, purpose, " would take ", bytes,
         " bytes, which is more than this machine or the limit on memory allows");
  }
  host->release(host, block);
}

// Runs `action`, and turns a Failure or a standard exception into a status and a message for the
// host. Any other exception ends the process.
template <class Action>
depute_status status_of(const depute_host* host, Action action) noexcept {
  try {
    action();
    return DEPUTE_OK;
  } catch (const Failure& failure) {
    if (failure.message.empty()) return failure.status;
    return host->fail(host, failure.status, failure.message.c_str());
  } catch (const std::bad_alloc&) {
    return host->fail(host, DEPUTE_OUT_OF_MEMORY,
                      "it needs more memory than this machine or the limit on memory allows");
  } catch (const std::exception& error) {
    return host->fail(host, DEPUTE_BACKEND_FAILED, error.what());
  }
}

}  // namespace for_backends
}  // namespace depute
