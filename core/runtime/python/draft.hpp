#pragma once

#include <pybind11/pybind11.h>

namespace depute {

void bind_draft(pybind11::module_& module);

}  // namespace depute
