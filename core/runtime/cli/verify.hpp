// Runs the tests that are bundled in a file. depute/format/bundle.py describes them.
#pragma once

#include <optional>

#include "depute/module.hpp"

namespace depute {

// Each replaces the one in the file.
struct Tolerance {
  std::optional<double> relative, absolute;
};

// Prints a line for each test, and throws std::runtime_error unless there are some and all pass.
void verify(Module& module, const std::string& path, const Tolerance& tolerance,
            const depute_limits* limits);

}  // namespace depute
