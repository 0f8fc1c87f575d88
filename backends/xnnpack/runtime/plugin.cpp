#include "partition.hpp"

namespace depute::xnnpack {
namespace {

Devices devices() { return {{"cpu", "This machine's processor"}}; }

constexpr depute_backend kBackend = with_devices<devices>(backend_of<Session, Partition>(
    "XnnpackBackend",
    [](const depute_host* host, void*) { return status_of(host, initialize_xnnpack); }));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("xnnpack", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::xnnpack

DEPUTE_PLUGIN(xnnpack, depute::xnnpack::kPlugin)
