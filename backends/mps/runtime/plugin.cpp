// The C ABI.
#include <mutex>
#include <string_view>

#include "failure.hpp"
#include "partition.hpp"

namespace depute::mps {
namespace {

// MLX never frees a stream or its thread, so all modules share one for each device, in turns.
std::mutex turn;

mx::Stream stream_of(mx::Device::DeviceType device) {
  static std::optional<mx::Stream> cpu, gpu;
  std::optional<mx::Stream>& stream = device == mx::Device::gpu ? gpu : cpu;
  if (!stream) stream = mx::new_thread_unsafe_stream(device);
  return *stream;
}

template <class Action>
depute_status guarded(const depute_host* host, Action action) noexcept {
  return failures::status_of(host, "the MPS backend ran out of memory", [&] {
    const std::lock_guard lock(turn);
    action();
  });
}

mx::Device::DeviceType chosen_device(const depute_open_args& args) {
  const bool has_gpu = mx::is_available(mx::Device::gpu);
  auto device = has_gpu ? mx::Device::gpu : mx::Device::cpu;
  for (size_t i = 0; i < args.option_count; ++i) {
    const std::string_view key = args.options[i].key, value = args.options[i].value;
    if (key != "device") {
      fail(DEPUTE_INVALID_ARGUMENT, "mps has no option \"", key, "\"; it has \"device\"");
    }
    if (value != "cpu" && value != "gpu") {
      fail(DEPUTE_INVALID_ARGUMENT, "the device is \"", value, "\"; give \"gpu\" or \"cpu\"");
    }
    if (value == "gpu" && !has_gpu) fail(DEPUTE_UNAVAILABLE, "MLX finds no GPU on this machine");
    device = value == "gpu" ? mx::Device::gpu : mx::Device::cpu;
  }
  return device;
}

depute_status open(const depute_open_args* args, void** session) {
  return guarded(args->host,
                 [&] { *session = new Session{stream_of(chosen_device(*args)), {}, {}}; });
}

void close(void* session) {
  const std::lock_guard lock(turn);
  delete static_cast<Session*>(session);
}

depute_status init(const depute_init_args* args, void** handle) {
  return guarded(args->host,
                 [&] { *handle = new Partition(*static_cast<Session*>(args->session), *args); });
}

depute_status execute(void* handle, const depute_execute_args* args) {
  return guarded(args->host, [&] { static_cast<Partition*>(handle)->execute(*args); });
}

depute_status reset(void* handle, const depute_host* host) {
  return guarded(host, [&] { static_cast<Partition*>(handle)->reset(); });
}

void destroy(void* handle) {
  const std::lock_guard lock(turn);
  delete static_cast<Partition*>(handle);
}

constexpr depute_backend kBackend = {.struct_size = sizeof(depute_backend),
                                     .id = "DeputeMpsBackend",
                                     .user_data = nullptr,
                                     .init = init,
                                     .execute = execute,
                                     .destroy = destroy,
                                     .is_available = nullptr,
                                     .open = open,
                                     .close = close,
                                     .reset = reset};
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = {.struct_size = sizeof(depute_plugin),
                                   .abi_major = DEPUTE_ABI_MAJOR,
                                   .abi_minor = DEPUTE_ABI_MINOR,
                                   .name = "mps",
                                   .version = DEPUTE_MPS_VERSION,
                                   .backends = kBackends,
                                   .backend_count = 1,
                                   .kernels = nullptr,
                                   .kernel_count = 0};

}  // namespace
}  // namespace depute::mps

DEPUTE_PLUGIN(mps, depute::mps::kPlugin)
