#include "partition.hpp"

namespace depute::vulkan {
namespace {

depute_status is_available(const depute_host* host, void*) {
  return status_of(host, [] { choose_hardware(instance(), ""); });
}

constexpr depute_backend kBackend = with_memory<Session, TensorBuffer>(with_devices<usable_devices>(
    fork_unsafe(backend_of<Session, Partition>("DeputeVulkan", is_available))));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_option_info kOptions[] = {
    {"device", DEPUTE_STRING, nullptr,
     "A device's number, or part of its name. The default is the best one."},
    {"pipeline_cache", DEPUTE_STRING, nullptr,
     "The folder for compiled shaders, in place of the plugin's cache folder."},
    {"max_submission", DEPUTE_INT, nullptr,
     "The most work that the device gets at a time, in millions of multiply-adds."},
    {"plain_shaders", DEPUTE_BOOLEAN, "false",
     "Uses none of the device's optional features, to rule out a fault in the driver."},
};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("vulkan", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::vulkan

DEPUTE_PLUGIN(vulkan, depute::vulkan::kPlugin)
