// The state that all partitions of one loaded model share.
#pragma once

#include <map>

#include "ops.hpp"

namespace depute::mps {

inline mx::Stream stream_of(mx::Device::DeviceType device) {
  static std::optional<mx::Stream> cpu, gpu;
  std::optional<mx::Stream>& stream = device == mx::Device::gpu ? gpu : cpu;
  if (!stream) stream = mx::new_thread_unsafe_stream(device);
  return *stream;
}

inline mx::Device::DeviceType chosen_device(const depute_open_args& args) {
  const auto wanted = Options(args).get("device");
  const bool has_gpu = mx::is_available(mx::Device::gpu);
  if (wanted == "gpu" && !has_gpu) fail(DEPUTE_UNAVAILABLE, "MLX finds no GPU on this machine");
  return has_gpu && wanted != "cpu" ? mx::Device::gpu : mx::Device::cpu;
}

struct Session {
  explicit Session(const depute_open_args& args) : stream(stream_of(chosen_device(args))) {}

  mx::Stream stream;
  // The weights, by their key in the named data.
  std::map<std::string, mx::array> weights;
  // The mutable buffers, by name. A buffer that is absent still has its initial value.
  std::map<std::string, mx::array> buffers;
  // The bytes of all constants, and the largest memory use that has so far passed the check against
  // the host's memory limit.
  uint64_t constant_bytes = 0, allowed_bytes = 0;
};

}  // namespace depute::mps
