// Python bindings that generate a language model's reply one token at a time, for depute.llm.
#include "runtime/llm/generator.hpp"

#include "runtime/python/arrays.hpp"
#include "runtime/python/request.hpp"
#include "runtime/tasks/reply.hpp"

namespace depute {
namespace {

// Runs native code that may throw a text::Failure, without the GIL.
template <class Call>
void call_unlocked(const Call& call) {
  call_api_unlocked([&] { return text::catching(call); });
}

class PythonGenerator {
 public:
  explicit PythonGenerator(const py::object& module) {
    auto* handle = py::capsule(module.attr("handle")()).get_pointer<depute_module>();
    call_unlocked([&] {
      depute_generator* probe = nullptr;
      // Create and free a generator first, so that a file of another kind fails with the clear
      // error "the file is no language model".
      text::check_call(depute_generator_create(handle, &probe));
      depute_generator_free(probe);
      task_.emplace(handle).generator();
    });
  }

  bool can_chat() const {
    return task_->has_method("get_tokenizer") && task_->text().chat.exists();
  }

  // Returns the size of the prompt, and how many of its tokens must be run.
  std::pair<size_t, size_t> start(const py::dict& fields, const py::dict& settings) {
    const auto get = [&](const char* name, auto absent) {
      return field_or(settings, name, absent);
    };
    PythonGenerator* draft = get("draft", static_cast<PythonGenerator*>(nullptr));
    py::object hook = settings["adjust_logits"];
    const depute_sampling sampling = {sizeof(sampling),
                                      get("temperature", 0.0),
                                      get("top_k", size_t{}),
                                      get("top_p", 0.0),
                                      get("repetition_penalty", 0.0),
                                      get("seed", uint64_t{}),
                                      get("sinks", size_t{}),
                                      get("ignore_stop", false),
                                      hook.is_none() ? nullptr : adjust_logits,
                                      this,
                                      draft ? draft->task_->generator() : nullptr,
                                      get("prompt_lookup", false)};
    PythonRequest request(fields);
    request.sampling = &sampling;
    call_unlocked([&] { reply_ = std::make_unique<tasks::Reply>(*task_, request); });
    hook_ = hook;
    return {reply_->prompt_size, task_->generator()->pending()};
  }

  // Returns the new token or None, the text to show, and why the reply ended (a depute_ending, or 0
  // if it has not ended).
  py::tuple step() {
    std::string fragment;
    const size_t before = reply_->tokens.size();
    try {
      call_unlocked([&] { fragment = reply_->step(); });
    } catch (...) {
      if (hook_error_) std::rethrow_exception(std::exchange(hook_error_, nullptr));
      throw;
    }
    const bool has_token = reply_->tokens.size() > before;
    return py::make_tuple(has_token ? std::optional(reply_->tokens.back()) : std::nullopt, fragment,
                          int(reply_->ending));
  }

  void save(const std::string& path, const std::string& note) {
    call_unlocked(
        [&] { text::check_call(task_->generator()->model.save(path.c_str(), note).code); });
  }

  py::bytes restore(const std::string& path) {
    std::string note;
    call_unlocked(
        [&] { text::check_call(task_->generator()->model.restore(path.c_str(), note).code); });
    return note;
  }

 private:
  // Calls the Python hook. It gets copies of the arrays, since it may keep references to them.
  static int adjust_logits(void* self, float* logits, size_t count, const int64_t* text,
                           size_t size) {
    auto& generator = *static_cast<PythonGenerator*>(self);
    const py::gil_scoped_acquire held;
    try {
      const Dense<float> copy(count, logits);
      generator.hook_(Dense<int64_t>(size, text), copy);
      std::copy_n(copy.data(), std::min<size_t>(count, copy.size()), logits);
      return 0;
    } catch (...) {
      generator.hook_error_ = std::current_exception();
      return 1;
    }
  }

  std::optional<tasks::Task> task_;
  std::unique_ptr<tasks::Reply> reply_;
  py::object hook_;
  std::exception_ptr hook_error_;
};

}  // namespace

void bind_generator(py::module_& module) {
  module.def("set_grammar_library", text::set_grammar_library);
  py::class_<PythonGenerator>(module, "Generator")
      .def(py::init<const py::object&>(), py::keep_alive<1, 2>())
      .def("can_chat", &PythonGenerator::can_chat)
      .def("start", &PythonGenerator::start)
      .def("step", &PythonGenerator::step)
      .def("save", &PythonGenerator::save)
      .def("restore", &PythonGenerator::restore);
}

}  // namespace depute
