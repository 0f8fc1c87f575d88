// Converts Python values (NumPy arrays, DLPack tensors, numbers) to the runtime's, and back.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "runtime/api/api.hpp"
#include "runtime/executor/inputs.hpp"

namespace depute {

namespace py = pybind11;

[[noreturn]] void raise_error(const char* error, const std::string& message);
void check(Status status, const Message& message);
// Calls a function of the C API without the GIL, and raises a Python exception if it fails.
template <class Call>
void call_api_unlocked(const Call& call) {
  const depute_status status = (py::gil_scoped_release(), call());
  check({status}, last_error);
}
// Decodes UTF-8, replacing invalid bytes, which a message that quotes a damaged file may contain.
py::str to_text(std::string_view text);

// Returns a copy that Python owns. NumPy has no bfloat16, so that dtype is widened to float32.
py::object to_python(const Value& value);
// Returns an array over a tensor's own memory. The dtype must not be bfloat16.
py::array view_of(const Tensor& tensor, bool writable);

// Keeps a Python value alive, and converted if need be, while the runtime uses it as an argument.
class Borrowed {
 public:
  // Fills `argument` and returns "", or returns why `object` cannot be used. `written` says that
  // the model mutates it. If `wanted` is bfloat16, a float32 array is rounded.
  std::string read(py::handle object, depute_dtype wanted, bool written, depute_argument& argument);
  // If the model mutated a converted copy of an array, copies the result back to the original.
  void finish_write() const;
  // The object that owns the argument's memory.
  py::object owner() const { return keep_ ? keep_ : py::none(); }

 private:
  std::string read_array(py::array array, depute_dtype wanted, depute_argument& argument);
  std::string read_dlpack(py::handle object, depute_argument& argument);

  py::object keep_, original_;
  bool rounded_ = false;
  int64_t strides_[kMaxRank];
};

// Stores `array`, a result from a backend or kernel written in Python, in `output`. It resizes
// `output` to match, and copies the data.
Status fill_from_python(const depute_host* host, py::handle array, Value& output);

}  // namespace depute
