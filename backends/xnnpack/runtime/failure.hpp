// Errors are thrown inside the plugin, and become a status where they reach the C ABI.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "depute/backend.h"

namespace depute::xnnpack {

struct Failure {
  depute_status status;
  std::string message;
};

inline std::string text(std::string_view words) { return std::string(words); }

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
std::string text(T number) {
  return std::to_string(number);
}

template <class T>
std::string text(const std::vector<T>& items) {
  std::string joined;
  for (const T& item : items) joined += (joined.empty() ? "" : ", ") + text(item);
  return "[" + joined + "]";
}

template <class... Parts>
[[noreturn]] void fail(depute_status status, const Parts&... parts) {
  throw Failure{status, (text(parts) + ...)};
}

// For what a well-formed blob always satisfies.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(DEPUTE_INVALID_FILE, parts...);
}

}  // namespace depute::xnnpack
