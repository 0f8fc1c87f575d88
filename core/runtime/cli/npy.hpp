// Reads and writes NumPy's .npy files, which hold depute-run's inputs and outputs. These functions
// throw std::runtime_error. NumPy has no bfloat16, so float32 stands in for it both ways.
#pragma once

#include <string>
#include <vector>

#include "depute/module.hpp"

namespace depute {

struct Array {
  depute_dtype dtype = DEPUTE_FLOAT32;
  std::vector<int64_t> sizes, strides;  // no strides if row-major
  std::vector<char> data;

  depute_argument argument() const;
};

// `wanted` is the dtype that the model takes, or -1. If it is bfloat16, float32 data is converted
// to it. `name` appears in error messages.
Array read_npy(const std::string& path, depute_dtype wanted);
Array parse_npy(const std::string& file, const std::string& name, depute_dtype wanted);
std::string to_npy(const depute_argument& tensor);

}  // namespace depute
