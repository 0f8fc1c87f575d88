// Binds the trainer of train.h, for depute.training.
#include "depute/train.h"
#include "runtime/api/api.hpp"
#include "runtime/python/arrays.hpp"
#include "runtime/python/bindings.hpp"

namespace depute {
namespace {

class PythonTrainer {
 public:
  PythonTrainer(const py::object& owner, int32_t kind, double rate, double decay, double momentum,
                double beta1, double beta2, double epsilon)
      : module_(py::capsule(owner.attr("handle")()).get_pointer<depute_module>()) {
    const depute_optimizer optimizer = {sizeof(optimizer), kind,  rate,  decay,
                                        momentum,          beta1, beta2, epsilon};
    depute_trainer* created = nullptr;
    call([&](depute_trainer*) { return depute_trainer_create(module_, &optimizer, &created); });
    trainer_.reset(created);
  }

  float step(const py::tuple& given) {
    const auto declared = module_->executor->find("gradients")->inputs();
    std::vector<Borrowed> borrowed(given.size());
    std::vector<depute_argument> inputs(given.size());
    // If the number of inputs is wrong, pass them on unread, and the step will report the error.
    for (size_t i = 0; i < inputs.size() && inputs.size() == declared.size(); ++i) {
      const Value& like = declared[i].declared;
      const depute_dtype wanted = like.kind == DEPUTE_TENSOR ? like.as.tensor->dtype : -1;
      const std::string problem =
          borrowed[i].read(given[i], wanted, declared[i].written, inputs[i]);
      if (problem.empty()) continue;
      Message message;
      explain_input(message, declared[i], i, problem);
      raise_error("InputError", message.text());
    }
    float loss = 0;
    call([&](auto* t) { return depute_trainer_step(t, inputs.data(), inputs.size(), &loss); });
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (declared[i].written) borrowed[i].finish_write();
    }
    return loss;
  }

  void apply(const py::list& given) {
    std::vector<py::array_t<float, py::array::c_style | py::array::forcecast>> arrays;
    std::vector<depute_argument> gradients;
    for (const py::handle item : given) {
      const auto& array = arrays.emplace_back(py::reinterpret_borrow<py::object>(item));
      depute_argument& gradient = gradients.emplace_back();
      gradient.kind = DEPUTE_TENSOR;
      gradient.dtype = DEPUTE_FLOAT32;
      gradient.rank = array.ndim();
      gradient.data = const_cast<float*>(array.data());
      std::copy_n(array.shape(), std::min(gradient.rank, kMaxRank), gradient.sizes);
    }
    call([&](auto* t) { return depute_trainer_apply(t, gradients.data(), gradients.size()); });
  }

  void set_learning_rate(double rate) {
    call([&](auto* t) { return depute_trainer_set_learning_rate(t, rate); });
  }
  void save(const std::string& path) {
    call([&](auto* t) { return depute_trainer_save(t, path.c_str()); }, "Error");
  }
  void load(const std::string& path) {
    call([&](auto* t) { return depute_trainer_load(t, path.c_str()); });
  }

 private:
  // Calls `work` without the GIL. A failure raises the exception class named `error`, or if that is
  // null, the class that corresponds to the status code.
  template <class Work>
  void call(const Work& work, const char* error = nullptr) {
    if (module_->mutex.is_held_by_this_thread()) {
      raise_error("InputError",
                  "a signal handler or a kernel called the trainer that it interrupts");
    }
    const depute_status status = (py::gil_scoped_release(), work(trainer_.get()));
    if (status == DEPUTE_OK) return;
    if (error) raise_error(error, depute_last_error());
    check({status}, last_error);
  }

  depute_module* module_;
  std::unique_ptr<depute_trainer, void (*)(depute_trainer*)> trainer_{nullptr, depute_trainer_free};
};

}  // namespace

void bind_trainer(py::module_& module) {
  py::class_<PythonTrainer>(module, "Trainer")
      .def(py::init<const py::object&, int32_t, double, double, double, double, double, double>(),
           py::keep_alive<1, 2>())
      .def("step", &PythonTrainer::step)
      .def("apply", &PythonTrainer::apply)
      .def("set_learning_rate", &PythonTrainer::set_learning_rate)
      .def("save", &PythonTrainer::save)
      .def("load", &PythonTrainer::load);
}

}  // namespace depute
