// Binds the token generator of generate.h, for depute.llm.
#include <pybind11/stl.h>

#include "depute/generate.h"
#include "runtime/api/api.hpp"
#include "runtime/python/arrays.hpp"
#include "runtime/python/bindings.hpp"

namespace depute {
namespace {

void check_call(depute_status status) { check({status}, last_error); }

class PythonGenerator {
 public:
  explicit PythonGenerator(const py::capsule& module) {
    auto* handle = module.get_pointer<depute_module>();
    depute_generator* created = nullptr;
    check_call(unlocked([&] { return depute_generator_create(handle, &created); }));
    generator_.reset(created);
  }

  // Returns how many tokens are not in the cache.
  size_t feed(const std::vector<int64_t>& text, double temperature, size_t top_k, double top_p,
              double penalty, uint64_t seed, size_t sinks, bool ignore_stop) {
    const depute_sampling sampling = {sizeof(sampling), temperature, top_k, top_p,
                                      penalty,          seed,        sinks, ignore_stop};
    check_call(depute_generator_feed(generator_.get(), text.data(), text.size(), &sampling));
    return depute_generator_pending(generator_.get());
  }

  int64_t next() {
    int64_t token = 0;
    check_call(unlocked([&] { return depute_generator_next(generator_.get(), &token); }));
    return token;
  }

 private:
  template <class Call>
  static depute_status unlocked(const Call& call) {
    const py::gil_scoped_release released;
    return call();
  }

  std::unique_ptr<depute_generator, void (*)(depute_generator*)> generator_{nullptr,
                                                                            depute_generator_free};
};

}  // namespace

void bind_generator(py::module_& module) {
  py::class_<PythonGenerator>(module, "Generator")
      .def(
          py::init([](const py::object& owner) { return PythonGenerator(owner.attr("handle")()); }),
          py::keep_alive<1, 2>())
      .def("feed", &PythonGenerator::feed)
      .def("next", &PythonGenerator::next);
}

}  // namespace depute
