#include "partition.hpp"

namespace depute::vulkan {
namespace {

depute_status is_available(const depute_host* host, void*) {
  return status_of(host, [] { choose_hardware(instance(), ""); });
}

constexpr depute_backend kBackend =
    fork_unsafe(backend_of<Session, Partition>("DeputeVulkan", is_available));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = plugin_of("vulkan", DEPUTE_PLUGIN_VERSION, kBackends);

}  // namespace
}  // namespace depute::vulkan

DEPUTE_PLUGIN(vulkan, depute::vulkan::kPlugin)
