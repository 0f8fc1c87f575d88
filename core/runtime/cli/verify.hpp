// `depute-run --verify`: runs the tests (inputs and expected outputs) that are bundled in a file.
#pragma once

#include <optional>

#include "depute/module.hpp"

namespace depute {

// Each tolerance that is set overrides the one stored with a test.
struct Tolerance {
  std::optional<double> relative, absolute;
};

// Prints a line for each test. Throws std::runtime_error if any fails, or if the file has none.
void verify(Module& module, const std::string& path, const Tolerance& tolerance,
            const depute_limits* limits);

}  // namespace depute
