// Chooses the MLX device and stream from the run-time options.
#include "session.hpp"

namespace depute::mps {
namespace {

mx::Stream stream_of(mx::Device::DeviceType device) {
  static std::optional<mx::Stream> cpu, gpu;
  std::optional<mx::Stream>& stream = device == mx::Device::gpu ? gpu : cpu;
  if (!stream) stream = mx::new_thread_unsafe_stream(device);
  return *stream;
}

mx::Device::DeviceType chosen_device(const depute_open_args& args) {
  const auto wanted = Options(args, {"device"}).get("device", {"gpu", "cpu"});
  const bool has_gpu = mx::is_available(mx::Device::gpu);
  if (wanted == "gpu" && !has_gpu) fail(DEPUTE_UNAVAILABLE, "MLX finds no GPU on this machine");
  return has_gpu && wanted != "cpu" ? mx::Device::gpu : mx::Device::cpu;
}

}  // namespace

Session::Session(const depute_open_args& args) : stream(stream_of(chosen_device(args))) {}

}  // namespace depute::mps
