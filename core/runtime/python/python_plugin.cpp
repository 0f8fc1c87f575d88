// Implements the C plugin ABI by calling backends and kernels that are written in Python.
#include <deque>
#include <thread>

#include "runtime/python/arrays.hpp"
#include "runtime/python/bindings.hpp"

namespace depute {
namespace {

// The runtime's services, as a Python backend sees them. Python may keep this object after the
// module is freed, so it works only while the runtime is calling the backend.
struct Host {
  const depute_host* host = nullptr;
  std::thread::id caller;

  const depute_host* get() const {
    if (host && caller == std::this_thread::get_id()) return host;
    raise_error("BackendError", "a context works only while the runtime is calling the backend");
  }
};

struct Entry {
  std::string name;
  py::object target;
  depute_backend backend;
  depute_kernel kernel;
};

struct Session {
  py::object object;
  std::shared_ptr<Host> host;
};

struct Handle {
  Session* session;
  py::object object;
};

// Runs `call` under the GIL, and turns an exception into a status. If `lent` is not null, Python
// may call the runtime's services through it until `call` returns.
template <class Call>
depute_status call_python(const depute_host* host, Host* lent, const Call& call) {
  const py::gil_scoped_acquire gil;
  if (lent) *lent = {host, std::this_thread::get_id()};
  depute_status status;
  try {
    status = call();
  } catch (py::error_already_set& error) {
    const py::tuple told =
        py::module_::import("depute.runtime.adapter").attr("tell")(error.value());
    status = host->fail(host, told[0].cast<int>(), told[1].cast<std::string>().c_str());
  } catch (const std::exception& error) {
    status = host->fail(host, DEPUTE_BACKEND_FAILED, error.what());
  }
  if (lent) *lent = {};
  return status;
}

py::object& target(void* entry) { return static_cast<Entry*>(entry)->target; }

py::bytes copy(depute_bytes bytes) { return {static_cast<const char*>(bytes.data), bytes.size}; }

py::object form_of(const Value& value) {
  if (value.kind != DEPUTE_TENSOR) return py::none();
  py::list sizes;
  for (int64_t size : tensor_of(value).shape()) sizes.append(size);
  return py::make_tuple(dtype_name(tensor_of(value).type()), py::tuple(sizes));
}

depute_status fill(const depute_host* host, const py::list& results, Values outputs) {
  if (results.size() != outputs.size()) {
    const std::string why = "it gave " + std::to_string(results.size()) + " outputs, not " +
                            std::to_string(outputs.size());
    return host->fail(host, DEPUTE_BACKEND_FAILED, why.c_str());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Status status = fill_from_python(host, results[i], *outputs[i]);
    if (!status.ok()) return status.code;
  }
  return DEPUTE_OK;
}

depute_status is_available(const depute_host* host, void* entry) {
  return call_python(host, nullptr, [&] { return target(entry).attr("check")(), DEPUTE_OK; });
}

depute_status open(const depute_open_args* args, void** session) {
  const auto host = std::make_shared<Host>();
  return call_python(args->host, host.get(), [&] {
    py::dict options;
    for (const depute_option& option : Span(args->options, args->option_count)) {
      options[option.key] = option.value;
    }
    *session = new Session{target(args->user_data).attr("open")(options, host), host};
    return DEPUTE_OK;
  });
}

void close(void* session) {
  const py::gil_scoped_acquire gil;
  delete static_cast<Session*>(session);
}

depute_status init(const depute_init_args* args, void** handle) {
  auto* session = static_cast<Session*>(args->session);
  return call_python(args->host, session->host.get(), [&] {
    py::list specs;
    for (const depute_spec& spec : Span(args->specs, args->spec_count)) {
      specs.append(py::make_tuple(to_text(spec.key), copy(spec.value)));
    }
    if (*args->output_count == DEPUTE_UNKNOWN_COUNT) {
      const py::object count = session->object.attr("output_count")(copy(args->blob));
      if (!count.is_none()) *args->output_count = count.cast<size_t>();
    }
    py::list inputs, outputs;
    const size_t input_count = args->arg_count - std::min(*args->output_count, args->arg_count);
    for (size_t i = 0; i < args->arg_count; ++i) {
      (i < input_count ? inputs : outputs).append(form_of(*args->args[i]));
    }
    const py::object init = session->object.attr("init");
    *handle =
        new Handle{session, init(copy(args->blob), specs, to_text(args->method), inputs, outputs)};
    return DEPUTE_OK;
  });
}

// Python gets copies of the tensors, since it could keep a view after their memory is freed.
depute_status execute(void* opaque, const depute_execute_args* args) {
  const Handle& handle = *static_cast<Handle*>(opaque);
  return call_python(args->host, handle.session->host.get(), [&] {
    py::list inputs, outputs;
    for (const Value* input : Span(args->inputs, args->input_count))
      inputs.append(to_python(*input));
    for (const Value* output : Span(args->outputs, args->output_count)) {
      const bool varies = output->kind != DEPUTE_TENSOR || tensor_of(*output).dynamic;
      outputs.append(varies ? py::none() : to_python(*output));
    }
    handle.session->object.attr("execute")(handle.object, inputs, outputs);
    return fill(args->host, outputs, {args->outputs, args->output_count});
  });
}

depute_status reset(void* opaque, const depute_host* host) {
  const Handle& handle = *static_cast<Handle*>(opaque);
  return call_python(host, handle.session->host.get(), [&] {
    return handle.session->object.attr("reset")(handle.object), DEPUTE_OK;
  });
}

void destroy(void* opaque) {
  const py::gil_scoped_acquire gil;
  // An exception may be propagating while the module is freed, so set it aside during the call.
  const py::error_scope pending;
  const std::unique_ptr<Handle> handle(static_cast<Handle*>(opaque));
  try {
    handle->session->object.attr("destroy")(handle->object);
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("a depute backend's destroy");
  }
}

depute_status run_kernel(const depute_kernel_args* args) {
  return call_python(args->host, nullptr, [&] {
    const py::tuple kernel = target(args->user_data);
    const size_t inputs = kernel[1].cast<size_t>(), outputs = kernel[2].cast<size_t>();
    if (args->arg_count < inputs + outputs) {
      return args->host->fail(args->host, DEPUTE_INVALID_FILE,
                              "the call has fewer arguments than the kernel takes");
    }
    py::list values;
    for (const Value* value : Span(args->args, inputs)) values.append(to_python(*value));
    return fill(args->host, kernel[0](values), {args->args + inputs, outputs});
  });
}

class PythonPlugin : public Plugin {
 public:
  PythonPlugin(std::string name, const py::dict& backends, const py::dict& kernels)
      : name_(std::move(name)) {
    const auto add = [&](auto item) -> Entry& {
      return entries_.emplace_back(Entry{item.first.template cast<std::string>(),
                                         py::reinterpret_borrow<py::object>(item.second),
                                         {},
                                         {}});
    };
    for (auto item : backends) {
      Entry& e = add(item);
      const bool fork_safe = py::getattr(e.target, "fork_safe", py::bool_(true)).cast<bool>();
      const uint64_t flags = fork_safe ? 0 : DEPUTE_BACKEND_FORK_UNSAFE;
      e.backend = {sizeof(depute_backend), e.name.c_str(), &e,    init,  execute, destroy,
                   is_available,           open,           close, reset, flags};
      backends_.push_back(&e.backend);
    }
    for (auto item : kernels) {
      Entry& e = add(item);
      e.kernel = {sizeof(depute_kernel), e.name.c_str(), &e, run_kernel};
      kernels_.push_back(&e.kernel);
    }
    plugin_ = {sizeof(depute_plugin), DEPUTE_ABI_MAJOR, DEPUTE_ABI_MINOR, name_.c_str(),  "",
               backends_.data(),      backends_.size(), kernels_.data(),  kernels_.size()};
    described = &plugin_;
  }

 private:
  std::string name_;
  std::deque<Entry> entries_;
  std::vector<const depute_backend*> backends_;
  std::vector<const depute_kernel*> kernels_;
  depute_plugin plugin_{};
};

}  // namespace

std::shared_ptr<Plugin> python_plugin(std::string name, const py::dict& backends,
                                      const py::dict& kernels) {
  return std::make_shared<PythonPlugin>(std::move(name), backends, kernels);
}

void bind_host(py::module_& module) {
  py::class_<Host, std::shared_ptr<Host>>(module, "Host")
      .def("threads", [](const Host& h) { return h.get()->threads; })
      .def("profiling", [](const Host& h) { return h.get()->profiling(h.host) != 0; })
      .def("watching", [](const Host& h) { return h.get()->watching(h.host) != 0; })
      .def("value",
           [](const Host& h, int64_t handle, const py::object& array) {
             Borrowed borrowed;
             depute_argument given{};
             const std::string problem = borrowed.read(array, -1, false, given);
             if (!problem.empty()) raise_error("BackendError", "cannot log a value: " + problem);
             const depute_tensor tensor{given.data, given.sizes, given.rank, given.dtype};
             h.get()->value(h.host, handle, &tensor);
           })
      .def("now_ns", [](const Host& h) { return h.get()->now_ns(h.host); })
      .def("named_data",
           [](const Host& h, const char* key) -> py::object {
             depute_bytes found;
             if (h.get()->named_data(h.host, key, &found) != DEPUTE_OK) return py::none();
             return copy(found);
           })
      .def("event", [](const Host& h, const char* name, int64_t handle, uint64_t start_ns) {
        const depute_event event{sizeof(event), name, handle, start_ns, h.get()->now_ns(h.host)};
        h.host->event(h.host, &event);
      });
}

}  // namespace depute
