// Checks a run-time option against what its plugin declares.
#pragma once

#include "runtime/context.hpp"

namespace depute {

// Whether `word` is one of the space-separated `words`.
inline bool is_among(std::string_view word, std::string_view words) {
  for (size_t start = 0; start < words.size();) {
    const size_t end = std::min(words.find(' ', start), words.size());
    if (word == std::string_view(words.data() + start, end - start)) return true;
    start = end + 1;
  }
  return false;
}

inline Status check_option(Context& ctx, const depute_option& option,
                           Span<const depute_option_info> declared) {
  if (!declared.data()) return {};
  const std::string_view key = option.key, value = option.value;
  for (const depute_option_info& info : declared) {
    if (key != info.key) continue;
    const char* choices = info.kind == DEPUTE_BOOLEAN ? "true false" : info.choices;
    // The limit on digits keeps the number within an int.
    const bool is_number =
        !value.empty() && value.size() < 10 && value.find_first_not_of("0123456789") == value.npos;
    if (choices ? is_among(value, choices) : info.kind != DEPUTE_INT || is_number) return {};
    return ctx.invalid("the option ", key, " is \"", value, "\"; it must be ",
                       choices ? "one of: " : "a whole number", choices);
  }
  const Status status = ctx.invalid("there is no option \"", key, "\"; the options are:");
  for (const depute_option_info& info : declared) ctx.message().append({" ", info.key});
  return status;
}

}  // namespace depute
