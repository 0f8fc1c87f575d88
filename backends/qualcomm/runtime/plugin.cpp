// The Qualcomm plugin's entry points and function table.

#include "partition.hpp"

namespace depute::qualcomm {
namespace {

constexpr depute_backend kBackend = fork_unsafe(backend_of<Session, Partition>(
    "DeputeQnnBackend",
    [](const depute_host* host, void*) { return status_of(host, require_htp); }));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = plugin_of("qualcomm", DEPUTE_PLUGIN_VERSION, kBackends);

}  // namespace
}  // namespace depute::qualcomm

DEPUTE_PLUGIN(qualcomm, depute::qualcomm::kPlugin)
