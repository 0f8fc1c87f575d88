// Runs Python's signal handlers during a run, so that Ctrl-C can stop it.
#include <pthread.h>

#include "runtime/python/bindings.hpp"

namespace depute {
namespace {

namespace py = pybind11;

// Python handles signals only on its main thread, so other threads need not wait for the GIL.
unsigned long main_thread;

}  // namespace

void find_main_thread() {
  const py::object thread = py::module_::import("threading").attr("main_thread")();
  main_thread = thread.attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

bool handler_raised() {
  if (PyThread_get_thread_ident() != main_thread) return false;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return false;
  const py::error_already_set error;
  try {
    py::module_::import("depute.runtime.adapter").attr("tell")(error.value());
  } catch (const py::error_already_set&) {
    // A second signal came. The run stops all the same.
  }
  return true;
}

}  // namespace depute
