#include "session.hpp"

#include <algorithm>
#include <cctype>

#ifdef __ANDROID__
#include <sys/system_properties.h>
#endif

namespace depute::qualcomm {
namespace {

std::string this_chip() {
#ifdef __ANDROID__
  char name[PROP_VALUE_MAX] = "";
  __system_property_get("ro.soc.model", name);
  return name;
#else
  return "";
#endif
}

// ONNX Runtime would only log a value that it does not know.
const char* one_of(const depute_option& option, std::initializer_list<std::string_view> choices) {
  if (std::find(choices.begin(), choices.end(), option.value) != choices.end()) return option.value;
  std::string list;
  for (std::string_view choice : choices) list.append(list.empty() ? "" : ", ").append(choice);
  fail(DEPUTE_INVALID_ARGUMENT, "qualcomm's ", option.key, " is \"", option.value,
       "\"; it must be one of ", list);
}

void set(Session& session, const depute_option& option) {
  const std::string_view key = option.key;
  if (key == "soc") {
    session.soc = option.value;
    for (char& letter : session.soc) letter = std::toupper(static_cast<unsigned char>(letter));
  } else if (key == "performance") {
    session.settings["htp_performance_mode"] =
        one_of(option, {"default", "burst", "sustained_high_performance", "high_performance",
                        "balanced", "low_balanced", "high_power_saver", "power_saver",
                        "low_power_saver", "extreme_power_saver"});
  } else if (key == "priority") {
    session.settings["qnn_context_priority"] =
        one_of(option, {"low", "normal", "normal_high", "high"});
  } else {
    fail(DEPUTE_INVALID_ARGUMENT, "qualcomm has no option \"", key,
         "\"; it takes performance, priority and soc");
  }
}

}  // namespace

Session::Session(const depute_open_args& args) : soc(this_chip()) {
  for (size_t i = 0; i < args.option_count; ++i) set(*this, args.options[i]);
}

}  // namespace depute::qualcomm
