// The state that all partitions of one loaded model share: the options and the mutable buffers.
#pragma once

#include <cstring>
#include <map>

#include "api.hpp"

namespace depute::openvino {

inline Devices devices() {
  Devices found;
  for (const std::string& name : device_names()) {
    found.emplace_back(name, take(get<char*>(api().core_get_property, api().core, name.c_str(),
                                             "FULL_DEVICE_NAME")));
  }
  return found;
}

// A run reads `value` and writes `next`, and then the two change places.
struct MutableBuffer {
  OvTensor value, next;
  depute_bytes initial;

  void reset() {
    std::memcpy(get<void*>(api().tensor_data, value.get()), initial.data, initial.size);
  }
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
    // The CPU is always present, so skip listing the devices, which is slow as it loads every
    // driver.
    if (wanted == "CPU") return wanted;
    const std::vector<std::string> present = device_names();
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
