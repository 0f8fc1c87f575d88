#include "partition.hpp"

namespace depute::coreml {
namespace {

depute_status is_available(const depute_host* host, void*) {
  return status_of(host, check_available);
}

Devices devices() {
  check_available();
  return {{"all", "Core ML, which chooses among the CPU, the GPU and the Neural Engine"}};
}

// The runtime calls `is_available` first, so Core ML is loaded before any AutoreleasePool is made.
constexpr depute_backend backend_named(const char* id) {
  return with_devices<devices>(
      fork_unsafe(backend_of<Session, Partition, AutoreleasePool>(id, is_available)));
}

// The exporter gives the second id to a partition that ExecuTorch would run incorrectly. Both ids
// use the same blob format.
constexpr depute_backend kExecuTorchBackend = backend_named("CoreMLBackend");
constexpr depute_backend kDeputeBackend = backend_named("DeputeCoreMLBackend");
constexpr const depute_backend* kBackends[] = {&kExecuTorchBackend, &kDeputeBackend};
constexpr depute_option_info kOptions[] = {
    {"compute_units", DEPUTE_STRING, "all cpu_only cpu_and_gpu cpu_and_ne",
     "Where Core ML may run the model."},
    {"cache", DEPUTE_STRING, nullptr,
     "The folder for compiled models, in place of the plugin's cache folder."},
};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("coreml", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::coreml

DEPUTE_PLUGIN(coreml, depute::coreml::kPlugin)
