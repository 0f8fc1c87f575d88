// The blob, which depute_mps/blob.py describes and writes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "depute/backend.hpp"

namespace depute::mps {

// For what a well-formed blob always satisfies.
inline void require(bool condition, const char* otherwise) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the MPS blob is damaged: ", otherwise);
}

struct Step {
  std::string op;
  std::vector<uint32_t> tensors;
  std::vector<int64_t> numbers;
  std::vector<uint32_t> varying;
  std::vector<double> reals;
  std::string dtype;
  std::string name;
  depute_bytes data;
  int64_t handle;
};

struct Blob {
  std::vector<Step> steps;
  std::vector<uint32_t> outputs;
};

// Every reference in the result is to an earlier step.
Blob parse(depute_bytes bytes);

}  // namespace depute::mps
