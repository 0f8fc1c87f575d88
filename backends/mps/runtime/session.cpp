#include "session.hpp"

#include <optional>
#include <string_view>

namespace depute::mps {
namespace {

mx::Stream stream_of(mx::Device::DeviceType device) {
  static std::optional<mx::Stream> cpu, gpu;
  std::optional<mx::Stream>& stream = device == mx::Device::gpu ? gpu : cpu;
  if (!stream) stream = mx::new_thread_unsafe_stream(device);
  return *stream;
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

}  // namespace

Session::Session(const depute_open_args& args) : stream(stream_of(chosen_device(args))) {}

}  // namespace depute::mps
