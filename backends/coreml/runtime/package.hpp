// A blob's contents: an .mlpackage, the order of its inputs and outputs, and its state. This reads
// what depute_coreml/package.py and ExecuTorch's exporter write.
#pragma once

#include <filesystem>
#include <vector>

#include "archive.hpp"
#include "depute/backend.h"

namespace depute::coreml {

class Package {
 public:
  // Parses and checks the blob, which must outlive this object.
  explicit Package(depute_bytes blob);

  // Writes the .mlpackage, which must not exist.
  void save(const std::filesystem::path& folder) const;
  // Returns a state's initial value in fp16, or nothing if it starts at zero.
  std::string_view initial(const std::string& state) const;

  // Identifies the contents, in 32 hexadecimal digits.
  std::string digest;
  std::vector<std::string> inputs, outputs;
  // Maps each Core ML state to the name of its PyTorch buffer. Empty for ExecuTorch's files.
  std::map<std::string, std::string> buffers;

 private:
  Files files_;
};

}  // namespace depute::coreml
