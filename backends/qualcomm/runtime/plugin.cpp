// The C ABI, and the run-time options.
#include <algorithm>
#include <cctype>

#ifdef __ANDROID__
#include <sys/system_properties.h>
#endif

#include "partition.hpp"

namespace depute::qualcomm {
namespace {

template <class Action>
depute_status guarded(const depute_host* host, Action action) noexcept {
  return failures::status_of(host, "the Qualcomm backend ran out of memory", action);
}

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

depute_status open_session(const depute_open_args* args, void** session) {
  return guarded(args->host, [&] {
    Session made{this_chip(), {}};
    for (size_t i = 0; i < args->option_count; ++i) set(made, args->options[i]);
    *session = new Session(std::move(made));
  });
}

depute_status init(const depute_init_args* args, void** handle) {
  return guarded(args->host,
                 [&] { *handle = new Partition(*static_cast<Session*>(args->session), *args); });
}

depute_status execute(void* handle, const depute_execute_args* args) {
  return guarded(args->host, [&] { static_cast<Partition*>(handle)->execute(*args); });
}

constexpr depute_backend kBackend = {
    sizeof(depute_backend),
    "DeputeQnnBackend",
    nullptr,
    init,
    execute,
    [](void* handle) { delete static_cast<Partition*>(handle); },
    [](const depute_host* host, void*) { return guarded(host, require_htp); },
    open_session,
    [](void* session) { delete static_cast<Session*>(session); },
    nullptr};
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = {sizeof(depute_plugin),
                                   DEPUTE_ABI_MAJOR,
                                   DEPUTE_ABI_MINOR,
                                   "qualcomm",
                                   DEPUTE_QUALCOMM_VERSION,
                                   kBackends,
                                   1,
                                   nullptr,
                                   0};

}  // namespace
}  // namespace depute::qualcomm

DEPUTE_PLUGIN(qualcomm, depute::qualcomm::kPlugin)
