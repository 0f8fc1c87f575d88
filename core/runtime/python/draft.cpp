// Binds Draft, the temporary file through which depute._files replaces a file atomically.
#include <cerrno>

#include "runtime/host/atomic_write.hpp"
#include "runtime/python/bindings.hpp"

namespace depute {
namespace {

namespace py = pybind11;

// Calls `work` without the GIL, and raises OSError if it returns false.
template <class Work>
void call(const Work& work) {
  int error = 0;
  {
    const py::gil_scoped_release unlocked;
    if (work()) return;
    error = errno;
  }
  errno = error;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

}  // namespace

void bind_draft(py::module_& module) {
  py::class_<Draft>(module, "Draft")
      .def(py::init([](const std::string& target) {
        auto draft = std::make_unique<Draft>();
        call([&] { return draft->create(target); });
        return draft;
      }))
      .def("fileno", &Draft::fd)
      .def("sync", [](Draft& draft) { call([&] { return draft.sync(); }); })
      .def("move_in", [](Draft& draft) { call([&] { return draft.move_in(); }); })
      .def("close", &Draft::close);
}

}  // namespace depute
