// Loan: lends a partition's tensors to a Python backend as NumPy views, for one call.
#pragma once

#include <functional>

#include "runtime/python/arrays.hpp"

namespace depute {

// During a run on this thread, this points to a function that returns an object that keeps all the
// run's tensor memory alive. If it is null, as in text generation, a Loan hands out copies.
inline thread_local const std::function<py::object()>* memory_owner = nullptr;

class Loan {
 public:
  explicit Loan(bool copies) : copies_(copies || !memory_owner) {}
  Loan(const Loan&) = delete;

  // Python may keep a view after the call, for example in a traceback. Give such a view a base
  // object that keeps its memory alive.
  ~Loan() {
    for (const py::array& view : views_) {
      if (view.ref_count() == 1) continue;
      py::detail::npy_api::get().PyArray_SetBaseObject_(view.ptr(),
                                                        (*memory_owner)().release().ptr());
    }
  }

  py::object lend(const Value& value, bool writable) {
    const bool is_viewable =
        value.kind == DEPUTE_TENSOR && value.as.tensor->dtype != DEPUTE_BFLOAT16;
    if (copies_ || !is_viewable) return to_python(value);
    return views_.emplace_back(view_of(tensor_of(value), writable));
  }

  // Whether Python still refers to a view, or to an array that was derived from one.
  bool is_outstanding() const {
    const auto is_kept = [](const py::array& view) { return view.ref_count() > 1; };
    // Uncollected cycles may hold references, so collect them, the cheap young generations first.
    for (int generation = 0; std::any_of(views_.begin(), views_.end(), is_kept); ++generation) {
      if (generation == 3) return true;
      py::module_::import("gc").attr("collect")(generation);
    }
    return false;
  }

 private:
  const bool copies_;
  std::vector<py::array> views_;
};

}  // namespace depute
