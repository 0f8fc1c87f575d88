// Python's values to the runtime's and back.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "runtime/executor/inputs.hpp"

namespace depute {

namespace py = pybind11;

// Raises the class of that name from depute.errors.
[[noreturn]] void raise_error(const char* error, const std::string& message);
// Raises the Python exception that corresponds to a failed status.
void raise_status(depute_status status, const Message& message);
// Messages may quote a damaged file, so they need not be valid UTF-8.
py::str to_text(std::string_view text);

// A copy that Python owns. NumPy has no bfloat16, so that is widened to float32.
py::object to_python(const Value& value);

// A Python value, readable by the runtime for as long as this lasts.
class Borrowed {
 public:
  // Returns why it cannot be read, or "". A float32 array is rounded if `wanted` is bfloat16.
  std::string read(py::handle object, depute_dtype wanted, bool written, depute_argument& argument);
  // Completes a write to an array that had to be converted.
  void finish_write() const;

 private:
  std::string read_array(py::array array, depute_dtype wanted, depute_argument& argument);
  std::string read_dlpack(py::handle object, depute_argument& argument);

  py::object keep_, original_;
  bool rounded_ = false;
  int64_t strides_[kMaxRank];
};

// Gives an output the sizes and the contents of an array.
Status fill_from_python(const depute_host* host, py::handle array, Value& output);

}  // namespace depute
