// The state that all partitions of one loaded model share: the options and LiteRT's environment.
#pragma once

#include "litert.hpp"

namespace depute::mediatek {

// The chip of this Android device in lower case, such as "mt6991". Empty on other systems, and
// before Android 12.
std::string device_chip();

// Fails unless `chip` is empty (unknown) or equals `built_for`. `source` says where `chip` is from.
void require_chip(const std::string& built_for, const std::string& chip, const char* source);

// Whether `folder` holds the libraries through which LiteRT reaches the NPU.
bool has_npu_libraries(const std::string& folder);

struct Session {
  explicit Session(const depute_open_args& args);

  // The status for a failure to set up the accelerator. If the NPU is required, the status is
  // DEPUTE_UNAVAILABLE, so that the runtime tries the next backend that the file was exported for.
  depute_status setup_failure() const {
    return hardware == kNpu ? DEPUTE_UNAVAILABLE : DEPUTE_BACKEND_FAILED;
  }

  // Whether the blobs hold a DLA (the NPU's binary) in ExecuTorch's layout. That is the case for
  // the one backend id that names no chip.
  const bool has_dla;
  // The bytes that all partitions' tensors and copied weights take, for the host's memory limit.
  uint64_t tensor_bytes = 0;
  // The chip named by the option `platform`, if any. A file built for another chip is refused.
  std::string platform;
  // The accelerators to use, as a bit mask of Hardware values.
  int hardware = kCpu;
  // Whether the reference kernels imitate the NPU's fp16: true on the CPU, except on Android.
  bool stands_in = false;
  // The folders of the NPU's libraries and of compiled models. LiteRT keeps pointers to both.
  std::string npu_libraries, cache;
  Owned environment{nullptr, litert().DestroyEnvironment};
};

}  // namespace depute::mediatek
