// Writing files, so that a full disk leaves what was there.
#pragma once

#include <string>
#include <vector>

#include "runtime/status.hpp"

namespace depute {

struct NewFile {
  std::string path;
  std::vector<depute_bytes> chunks;
};

// Writes each beside its place, and only then moves them all in. A device or a pipe has nothing to
// lose, and is written to.
Status replace_files(const std::vector<NewFile>& files, Message& message);

}  // namespace depute
