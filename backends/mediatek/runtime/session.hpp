// What the partitions of one module share: the options, and LiteRT's environment.
#pragma once

#include <string>

#include "depute/backend.h"
#include "litert.hpp"

namespace depute::mediatek {

// The chip of this Android device in lower case, such as "mt6991". Empty on other systems.
std::string device_chip();

// Fails unless a model built for one chip suits the other. No chip stands in for any.
void require_chip(const std::string& built_for, const std::string& chip, const char* whose);

struct Session {
  explicit Session(const depute_open_args& args);

  // Whether its blobs are ExecuTorch's, whose id names no chip.
  const bool has_dla;
  // What the tensors of its partitions take.
  uint64_t tensor_bytes = 0;
  // The chip to stand in for, if the application named one.
  std::string platform;
  // A set of Hardware.
  int hardware = kCpu;
  // LiteRT keeps a pointer to it.
  std::string npu_libraries;
  Owned environment{nullptr, litert().DestroyEnvironment};
};

}  // namespace depute::mediatek
