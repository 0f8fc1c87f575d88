// Backends and kernels written in Python, adapted to the C ABI.
#pragma once

#include <deque>

#include "runtime/python/arrays.hpp"

namespace depute {

// A plugin as Python holds it: either a shared library's, or a PythonPlugin.
struct Plugin {
  virtual ~Plugin() = default;
  const depute_plugin* described = nullptr;
};

class PythonPlugin : public Plugin {
 public:
  // `backends` maps each id to an object whose `open` returns a session (depute.runtime.adapter).
  // `kernels` maps each name to (function, number of arguments, number of outputs).
  PythonPlugin(std::string name, const py::dict& backends, const py::dict& kernels);

  struct Entry {
    std::string name;
    py::object target;
    depute_backend backend;
    depute_kernel kernel;
  };

 private:
  std::string name_;
  std::deque<Entry> entries_;
  std::vector<const depute_backend*> backends_;
  std::vector<const depute_kernel*> kernels_;
  depute_plugin plugin_{};
};

}  // namespace depute
