// The state that all partitions of one loaded model share: the options and the mutable buffers.
#pragma once

#include <map>
#include <openvino/runtime/core.hpp>

#include "depute/backend.hpp"

namespace depute::openvino {

// The instance is never freed, because a loaded model may outlive static objects.
inline ov::Core& core() {
  static ov::Core* const instance = new ov::Core;
  return *instance;
}

inline Devices devices() {
  Devices found;
  for (const std::string& name : core().get_available_devices()) {
    found.emplace_back(name, core().get_property(name, ov::device::full_name));
  }
  return found;
}

// A run reads `value` and writes `next`, and then the two change places.
struct MutableBuffer {
  ov::Tensor value, next;
  depute_bytes initial;

  void reset() { std::memcpy(value.data(), initial.data, initial.size); }
};

struct Session {
  explicit Session(const depute_open_args& args)
      : device(Options(args).get("device")), caches(Options(args).get("cache")) {}

  // Returns the device for a blob of this kind: "CPU", "GPU" or "NPU".
  std::string choose(const std::string& kind) const {
    const std::string wanted = device.value_or(kind);
    if (wanted.rfind(kind, 0) != 0) {
      fail(DEPUTE_UNAVAILABLE, "the file is for the ", kind, ", but the option device is ", wanted,
           ". Export it for that device");
    }
    // Listing the devices loads every driver, which takes long.
    if (wanted == "CPU") return wanted;
    const std::vector<std::string> present = core().get_available_devices();
    for (const std::string& name : present) {
      if (name == wanted || name.rfind(wanted + ".", 0) == 0) return name;
    }
    fail(DEPUTE_UNAVAILABLE, "the file is for the ", wanted, ", but OpenVINO finds only ", present,
         ". Install that device's driver, or export for another");
  }

  const std::optional<std::string> device, caches;
  std::map<std::string, MutableBuffer> buffers;
};

}  // namespace depute::openvino
