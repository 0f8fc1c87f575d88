// `depute-run --verify`: runs the tests (inputs and expected outputs) that are bundled in a file.
#pragma once

#include <functional>
#include <optional>

#include "depute/module.hpp"

namespace depute {

// Each tolerance that is set overrides the one stored with a test.
struct Tolerance {
  std::optional<double> relative, absolute;
};

// Receives each test's number, and what is wrong with its outputs, which is "" if it passed.
using Listener = std::function<void(size_t, const std::string&)>;

// Runs the tests in order. Throws if a run fails, or if the file has no tests.
void run_tests(Module& module, const std::string& path, const Tolerance& tolerance,
               const depute_limits* limits, const Listener& listener);

}  // namespace depute
