// Errors are thrown inside a plugin, and become a status where they reach the C ABI.
// This folder is for depute's own backends: it is no part of the public API.
#pragma once

#include <exception>
#include <new>
#include <sstream>
#include <string>
#include <vector>

#include "depute/backend.h"

namespace depute {
// Inline, so that a backend sees these names, while the linker tells them from the core's.
inline namespace for_backends {

struct Failure {
  depute_status status;
  // Empty if the host has recorded its own.
  std::string message;
};

template <class Part>
void print(std::ostream& out, const Part& part) {
  out << part;
}
inline void print(std::ostream& out, uint8_t number) { out << +number; }
template <class Item>
void print(std::ostream& out, const std::vector<Item>& items) {
  out << '[';
  for (const Item& item : items) print(out << (&item == items.data() ? "" : ", "), item);
  out << ']';
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(depute_status status, const Parts&... parts) {
  std::ostringstream message;
  (for_backends::print(message, parts), ...);
  throw Failure{status, message.str()};
}

// For the result of one of the host's services, which has said why it failed.
inline void check_host(depute_status status) {
  if (status != DEPUTE_OK) throw Failure{status, ""};
}

inline void check_cancelled(const depute_host* host) {
  if (DEPUTE_HAS(host, cancelled) && host->cancelled(host)) throw Failure{DEPUTE_CANCELLED, ""};
}

// Applies the host's limit to memory that a device or a vendor's library is about to take. The
// block is never touched, so asking is cheap.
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
