// How the text library and the tasks report errors: by an exception, which the C API catches.
#pragma once

#include <limits>
#include <nlohmann/json.hpp>

#include "runtime/api/api.hpp"

namespace depute::text {

struct Failure {
  depute_status status;
  std::string message;
};

[[noreturn]] inline void fail(depute_status status, MessageParts why) {
  Message message;
  message.append(why);
  throw Failure{status, message.text()};
}

// Adds a range check when JSON is read as an integer. The JSON library would cast a float with no
// check, which is undefined behavior for a huge value.
template <class T, class = void>
struct CheckedConversion : nlohmann::adl_serializer<T> {
  template <class Value>
  static void from_json(const Value& json, T& result) {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      const double* real = json.template get_ptr<const double*>();
      if (real && !(*real >= double(Limits::min()) && *real < double(Limits::max()))) {
        fail(DEPUTE_INVALID_FILE, {"the file's JSON is damaged: an integer is out of range"});
      }
    }
    nlohmann::adl_serializer<T>::from_json(json, result);
  }
};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                  double, std::allocator, CheckedConversion>;

// Rethrows the failure of a call to the C API.
inline void check_call(depute_status status) {
  if (status != DEPUTE_OK) throw Failure{status, last_error.text()};
}

// Returns an object's member, or `otherwise` if that is absent or null.
template <class T>
T member(const Json& object, const char* key, T otherwise) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? otherwise : found->template get<T>();
}

// Runs the body of a C API function, and turns an exception into a status and `last_error`.
template <class Call>
depute_status catching(const Call& call) {
  return without_exceptions([&]() -> Status {
    try {
      return call(), Status{};
    } catch (const Failure& failure) {
      return last_error.fail(failure.status, {std::string_view(failure.message)});
    } catch (const Json::exception& error) {
      return last_error.fail(DEPUTE_INVALID_FILE, {"the file's JSON is damaged: ", error.what()});
    }
  });
}

// Runs a module's method that takes no inputs, and returns its result, which must be a string.
inline std::string string_method(depute_module* module, const char* name) {
  depute_argument result{};
  check_call(depute_run(module, name, nullptr, 0, &result, 1));
  if (result.kind != DEPUTE_STRING) fail(DEPUTE_INVALID_FILE, {name, " does not give a string"});
  return result.string;
}

}  // namespace depute::text
