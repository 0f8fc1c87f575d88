// The run-time options that an application gives to a backend, as strings.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "depute/backend/failure.hpp"

namespace depute {
inline namespace for_backends {

// Use an Options object only while `open` runs, since it points into the arguments of that call.
class Options {
 public:
  using Names = std::initializer_list<std::string_view>;

  // Use this if the plugin declares its options. The runtime has then already checked the keys.
  explicit Options(const depute_open_args& args) : args_(args) {}
  // Fails with DEPUTE_INVALID_ARGUMENT if the application gave a key that is not among `keys`.
  Options(const depute_open_args& args, Names keys) : args_(args) {
    for (size_t i = 0; i < args.option_count; ++i) {
      const std::string_view key = args.options[i].key;
      if (std::count(keys.begin(), keys.end(), key)) continue;
      fail(DEPUTE_INVALID_ARGUMENT, "there is no option \"", key, "\"; the options are ",
           std::vector(keys));
    }
  }

  // Returns the last value given for `key`. If `choices` is not empty, any other value fails.
  std::optional<std::string> get(std::string_view key, Names choices = {}) const {
    std::optional<std::string> value;
    for (size_t i = 0; i < args_.option_count; ++i) {
      if (args_.options[i].key != key) continue;
      value = args_.options[i].value;
      if (choices.size() == 0 || std::count(choices.begin(), choices.end(), *value)) continue;
      fail(DEPUTE_INVALID_ARGUMENT, "the option ", key, " is \"", *value, "\"; it must be one of ",
           std::vector(choices));
    }
    return value;
  }

 private:
  const depute_open_args& args_;
};

}  // namespace for_backends
}  // namespace depute
