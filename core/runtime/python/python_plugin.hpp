// Backends and kernels written in Python, adapted to the C ABI.
#pragma once

#include <deque>

#include "runtime/python/arrays.hpp"

namespace depute {

struct Plugin {
  virtual ~Plugin() = default;
  const depute_plugin* described = nullptr;
};

class PythonPlugin : public Plugin {
 public:
  // `backends` maps ids to classes like depute.runtime.adapter.Session. `kernels` maps names to a
  // function, the number of its arguments and the number of its outputs.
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

// Defines `Host`, the runtime's services as a Python backend sees them.
void bind_host(py::module_& module);

}  // namespace depute
