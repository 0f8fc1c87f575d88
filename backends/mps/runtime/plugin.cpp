#include <mutex>

#include "partition.hpp"

namespace depute::mps {
namespace {

// MLX never frees a stream or its thread, so all models share one stream per device, under a lock.
std::mutex streams;
struct StreamLock {
  std::lock_guard<std::mutex> lock{streams};
};

constexpr depute_backend kBackend =
    fork_unsafe(backend_of<Session, Partition, StreamLock>("DeputeMpsBackend"));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = plugin_of("mps", DEPUTE_PLUGIN_VERSION, kBackends);

}  // namespace
}  // namespace depute::mps

DEPUTE_PLUGIN(mps, depute::mps::kPlugin)
