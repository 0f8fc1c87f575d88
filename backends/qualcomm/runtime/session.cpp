// Reads the run-time options, and identifies the chip.
#include "session.hpp"

#include <cctype>

#ifdef __ANDROID__
#include <sys/system_properties.h>
#endif

namespace depute::qualcomm {

std::string this_chip() {
#ifdef __ANDROID__
  char name[PROP_VALUE_MAX] = "";
  __system_property_get("ro.soc.model", name);
  return name;
#else
  return "";
#endif
}

Session::Session(const depute_open_args& args) : soc(this_chip()) {
  const Options options(args);
  if (const auto name = options.get("soc")) {
    soc = *name;
    for (char& letter : soc) letter = std::toupper(static_cast<unsigned char>(letter));
  }
  if (const auto mode = options.get("performance")) settings["htp_performance_mode"] = *mode;
  if (const auto priority = options.get("priority")) settings["qnn_context_priority"] = *priority;
}

}  // namespace depute::qualcomm
