#include <mutex>

#include "partition.hpp"

namespace depute::mps {
namespace {

// MLX never frees a stream or its thread, so all models share one stream per device, under a lock.
std::mutex streams;
struct StreamLock {
  std::lock_guard<std::mutex> lock{streams};
};

Devices devices() {
  Devices found = {{"cpu", "MLX on the CPU"}};
  if (mx::is_available(mx::Device::gpu)) found.insert(found.begin(), {"gpu", "MLX on the GPU"});
  return found;
}

constexpr depute_backend kBackend = with_devices<devices>(
    fork_unsafe(backend_of<Session, Partition, StreamLock>("DeputeMpsBackend")));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_option_info kOptions[] = {
    {"device", DEPUTE_STRING, "gpu cpu",
     "Where MLX runs. The default is the GPU, if there is one."},
};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("mps", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::mps

DEPUTE_PLUGIN(mps, depute::mps::kPlugin)
