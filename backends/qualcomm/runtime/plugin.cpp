// The Qualcomm plugin's entry points and function table.

#include "partition.hpp"

namespace depute::qualcomm {
namespace {

Devices devices() { return {{"htp", kEmulated ? "The HTP's emulator" : "The HTP " + this_chip()}}; }

constexpr depute_backend kBackend = with_devices<devices>(fork_unsafe(
    backend_of<Session, Partition>("DeputeQnnBackend", [](const depute_host* host, void*) {
      return status_of(host, require_htp);
    })));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_option_info kOptions[] = {
    {"performance", DEPUTE_STRING,
     "default burst sustained_high_performance high_performance balanced low_balanced "
     "high_power_saver power_saver low_power_saver extreme_power_saver",
     "The HTP's clocks."},
    {"priority", DEPUTE_STRING, "normal low normal_high high",
     "The priority among the HTP's users."},
    {"soc", DEPUTE_STRING, nullptr,
     "This device's chip, where the system does not name it. A file for another is refused."},
};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("qualcomm", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::qualcomm

DEPUTE_PLUGIN(qualcomm, depute::qualcomm::kPlugin)
