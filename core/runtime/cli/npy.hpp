// NumPy's .npy files, in which depute-run takes and gives tensors.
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

// These throw std::runtime_error. NumPy has no bfloat16, so float32 stands for it both ways.
Array read_npy(const std::string& path, depute_dtype wanted);
// `name` is for errors.
Array parse_npy(const std::string& file, const std::string& name, depute_dtype wanted);
std::string to_npy(const depute_argument& tensor);

}  // namespace depute
