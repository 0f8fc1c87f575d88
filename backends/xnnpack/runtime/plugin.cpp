#include "partition.hpp"

namespace depute::xnnpack {
namespace {

constexpr depute_backend kBackend = backend_of<Session, Partition>(
    "XnnpackBackend",
    [](const depute_host* host, void*) { return status_of(host, initialize_xnnpack); });
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = plugin_of("xnnpack", DEPUTE_PLUGIN_VERSION, kBackends);

}  // namespace
}  // namespace depute::xnnpack

DEPUTE_PLUGIN(xnnpack, depute::xnnpack::kPlugin)
