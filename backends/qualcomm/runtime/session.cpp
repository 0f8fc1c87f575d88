// Reads the run-time options, and identifies the chip.
#include "session.hpp"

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

}  // namespace

Session::Session(const depute_open_args& args) : soc(this_chip()) {
  const Options options(args, {"performance", "priority", "soc"});
  if (const auto name = options.get("soc")) {
    soc = *name;
    for (char& letter : soc) letter = std::toupper(static_cast<unsigned char>(letter));
  }
  // The choices are checked here because ONNX Runtime would only log an unknown value.
  const auto mode = options.get(
      "performance", {"default", "burst", "sustained_high_performance", "high_performance",
                      "balanced", "low_balanced", "high_power_saver", "power_saver",
                      "low_power_saver", "extreme_power_saver"});
  const auto priority = options.get("priority", {"low", "normal", "normal_high", "high"});
  if (mode) settings["htp_performance_mode"] = *mode;
  if (priority) settings["qnn_context_priority"] = *priority;
}

}  // namespace depute::qualcomm
