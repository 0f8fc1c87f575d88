// What the files of the extension module depute._native provide to one another.
#pragma once

#include <pybind11/pybind11.h>

namespace depute {

// Each of these adds one class to the module. `Host` gives a Python backend the runtime's services.
void bind_draft(pybind11::module_& module);
void bind_generator(pybind11::module_& module);
void bind_trainer(pybind11::module_& module);
void bind_host(pybind11::module_& module);

// Records which thread is Python's main thread. Call this once, holding the GIL.
void find_main_thread();
// Runs Python's handlers for pending signals, and returns whether one raised an exception, which is
// then raised again when the run returns. Call this without the GIL.
bool handler_raised();

}  // namespace depute
