// What the files of the extension module depute._native provide to one another.
#pragma once

#include <pybind11/pybind11.h>

#include "depute/backend.h"

namespace depute {

// Each of these adds classes to the extension module. `bind_host` adds `Host`, through which a
// backend written in Python calls the runtime.
void bind_device_tensor(pybind11::module_& module);
void bind_draft(pybind11::module_& module);
void bind_generator(pybind11::module_& module);
void bind_text(pybind11::module_& module);
void bind_trainer(pybind11::module_& module);
void bind_host(pybind11::module_& module);

// A plugin as Python holds it: either a shared library's, or one written in Python.
struct Plugin {
  virtual ~Plugin() = default;
  const depute_plugin* described = nullptr;
};

// `backends` maps each id to an object whose `open` returns a session (depute.runtime.adapter).
// `kernels` maps each name to (function, number of arguments, number of outputs). `options` lists
// (key, depute_kind, choices, help), or is None if the plugin declares none.
std::shared_ptr<Plugin> python_plugin(std::string name, const pybind11::dict& backends,
                                      const pybind11::dict& kernels,
                                      const pybind11::object& options);

}  // namespace depute
