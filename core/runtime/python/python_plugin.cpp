// Implements the C plugin ABI by calling backends and kernels that are written in Python.
#include <deque>
#include <thread>

#include "runtime/python/bindings.hpp"
#include "runtime/python/loan.hpp"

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
  bool keeps_arrays;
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

bool lies_in(const py::array& array, const Value& value) {
  if (value.kind != DEPUTE_TENSOR) return false;
  const auto start = reinterpret_cast<uintptr_t>(value.as.tensor->data);
  return reinterpret_cast<uintptr_t>(array.data()) - start < tensor_of(value).nbytes();
}

// Copies the Python `results` into `outputs`. `in_place[i]`, if set, is a NumPy view of output i.
// If result i is that same view, the backend wrote the output directly, and no copy is needed.
depute_status fill(const depute_host* host, const py::list& results, Values outputs,
                   const std::vector<py::object>& in_place = {}) {
  if (results.size() != outputs.size()) {
    const std::string why = "it gave " + std::to_string(results.size()) + " outputs, not " +
                            std::to_string(outputs.size());
    return host->fail(host, DEPUTE_BACKEND_FAILED, why.c_str());
  }
  const auto is_filled = [&](size_t i) {
    return i < in_place.size() && in_place[i].is(py::object(results[i]));
  };
  // A result may be a view of an output's memory, which the next loop overwrites, so copy it first.
  for (size_t i = 0; i < in_place.size(); ++i) {
    if (is_filled(i) || !py::isinstance<py::array>(results[i])) continue;
    const auto holds = [&](const Value* output) {
      return lies_in(results[i].cast<py::array>(), *output);
    };
    if (std::any_of(outputs.begin(), outputs.end(), holds)) results[i] = results[i].attr("copy")();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_filled(i)) continue;
    const Status status = fill_from_python(host, results[i], *outputs[i]);
    if (!status.ok()) return status.code;
  }
  return DEPUTE_OK;
}

depute_status is_available(const depute_host* host, void* entry) {
  return call_python(host, nullptr, [&] { return target(entry).attr("check")(), DEPUTE_OK; });
}

depute_status devices(const depute_host* host, void* entry, depute_device_found found,
                      void* closure) {
  return call_python(host, nullptr, [&] {
    for (const auto& [name, about] : py::dict(target(entry).attr("devices")())) {
      found(closure, std::string(py::str(name)).c_str(), std::string(py::str(about)).c_str());
    }
    return DEPUTE_OK;
  });
}

depute_status open(const depute_open_args* args, void** session) {
  const auto host = std::make_shared<Host>();
  return call_python(args->host, host.get(), [&] {
    py::dict options;
    for (const depute_option& option : Span(args->options, args->option_count)) {
      options[option.key] = option.value;
    }
    const py::object opened = target(args->user_data).attr("open")(options, host);
    *session = new Session{opened, host, opened.attr("keeps_arrays").cast<bool>()};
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

depute_status execute_with(Loan& loan, const Handle& handle, const depute_execute_args& args) {
  const Values results(args.outputs, args.output_count);
  py::list inputs, outputs;
  std::vector<py::object> in_place(results.size());
  for (const Value* input : Span(args.inputs, args.input_count))
    inputs.append(loan.lend(*input, false));
  for (size_t i = 0; i < results.size(); ++i) {
    const bool varies = results[i]->kind != DEPUTE_TENSOR || tensor_of(*results[i]).dynamic;
    const py::object array = varies ? py::none() : loan.lend(*results[i], true);
    if (!varies && lies_in(array, *results[i])) in_place[i] = array;
    outputs.append(array);
  }
  handle.session->object.attr("execute")(handle.object, inputs, outputs);
  // A backend that saw the cancellation may have returned early.
  if (args.host->cancelled(args.host)) return DEPUTE_CANCELLED;
  return fill(args.host, outputs, results, in_place);
}

depute_status execute(void* opaque, const depute_execute_args* args) {
  const Handle& handle = *static_cast<Handle*>(opaque);
  return call_python(args->host, handle.session->host.get(), [&] {
    Loan loan(handle.session->keeps_arrays);
    const depute_status status = execute_with(loan, handle, *args);
    if (status != DEPUTE_OK || !loan.is_outstanding()) return status;
    return args->host->fail(args->host, DEPUTE_BACKEND_FAILED,
                            "it kept an array of `inputs` or `outputs` after execute returned, but "
                            "that memory is reused. Keep a copy, or set `keeps_arrays = True` on "
                            "its Backend class");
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
  PythonPlugin(std::string name, const py::dict& backends, const py::dict& kernels,
               const py::object& options)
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
                   is_available,           open,           close, reset, flags,   devices};
      backends_.push_back(&e.backend);
    }
    for (auto item : kernels) {
      Entry& e = add(item);
      e.kernel = {sizeof(depute_kernel), e.name.c_str(), &e, run_kernel};
      kernels_.push_back(&e.kernel);
    }
    plugin_ = {sizeof(depute_plugin), DEPUTE_ABI_MAJOR, DEPUTE_ABI_MINOR, name_.c_str(),  "",
               backends_.data(),      backends_.size(), kernels_.data(),  kernels_.size()};
    if (!options.is_none()) declare(options);
    described = &plugin_;
  }

 private:
  void declare(const py::list& options) {
    const auto keep = [&](py::handle text) { return texts_.emplace_back(py::str(text)).c_str(); };
    for (const py::handle item : options) {
      const py::tuple o = item.cast<py::tuple>();
      options_.push_back(
          {keep(o[0]), o[1].cast<depute_kind>(), py::len(o[2]) ? keep(o[2]) : nullptr, keep(o[3])});
    }
    plugin_.options = options_.data();
    plugin_.option_count = options_.size();
  }

  std::string name_;
  std::deque<std::string> texts_;
  std::vector<depute_option_info> options_;
  std::deque<Entry> entries_;
  std::vector<const depute_backend*> backends_;
  std::vector<const depute_kernel*> kernels_;
  depute_plugin plugin_{};
};

}  // namespace

std::shared_ptr<Plugin> python_plugin(std::string name, const py::dict& backends,
                                      const py::dict& kernels, const py::object& options) {
  return std::make_shared<PythonPlugin>(std::move(name), backends, kernels, options);
}

void bind_host(py::module_& module) {
  py::class_<Host, std::shared_ptr<Host>>(module, "Host")
      .def("threads", [](const Host& h) { return h.get()->threads; })
      .def("profiling", [](const Host& h) { return h.get()->profiling(h.host) != 0; })
      .def("cancelled", [](const Host& h) { return h.get()->cancelled(h.host) != 0; })
      .def("cache_folder",
           [](const Host& h, const char* plugin) -> py::object {
             const char* folder = h.get()->cache_folder(h.host, plugin);
             return folder ? py::object(py::bytes(folder)) : py::none();
           })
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
      .def("event",
           [](const Host& h, const char* name, int64_t handle, uint64_t start_ns, uint64_t end_ns) {
             const depute_event event{sizeof(event), name, handle, start_ns, end_ns};
             h.get()->event(h.host, &event);
           });
}

}  // namespace depute
