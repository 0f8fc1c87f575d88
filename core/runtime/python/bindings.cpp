// The extension module depute._native, and its class Module, which depute.runtime wraps.
#include <pybind11/stl.h>

#include <array>

#include "runtime/api/api.hpp"
#include "runtime/host/os.hpp"
#include "runtime/loader/schema.hpp"
#include "runtime/python/arrays.hpp"
#include "runtime/python/bindings.hpp"
#include "runtime/python/device_tensor.hpp"
#include "runtime/python/loan.hpp"

namespace depute {
namespace {

using Option = std::array<std::string, 3>;

constexpr std::pair<const char*, uint64_t Limits::*> kLimits[] = {
    {"memory", &Limits::memory},        {"rank", &Limits::rank},     {"nesting", &Limits::nesting},
    {"methods", &Limits::methods},      {"inputs", &Limits::inputs}, {"items", &Limits::items},
    {"iterations", &Limits::iterations}};

py::dict default_limits() {
  py::dict limits;
  for (const auto& [name, field] : kLimits) limits[name] = Limits().*field;
  return limits;
}

// The id of Python's main thread. Only that thread handles signals, so `handler_raised` need not
// take the GIL on any other.
unsigned long main_thread;

// Call this once, holding the GIL.
void find_main_thread() {
  const py::object thread = py::module_::import("threading").attr("main_thread")();
  main_thread = thread.attr("ident").cast<unsigned long>();
  os::on_fork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

// Runs Python's handlers for pending signals, so that Ctrl-C can stop a run. Returns whether one
// raised an exception, which is raised again when the run returns. Call this without the GIL.
bool handler_raised() {
  if (PyThread_get_thread_ident() != main_thread) return false;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return false;
  const py::error_already_set error;
  try {
    py::module_::import("depute.runtime.adapter").attr("tell")(error.value());
  } catch (const py::error_already_set&) {
    // A second signal interrupted the recording of the first exception. The run still stops.
  }
  return true;
}

class Module {
 public:
  // Each argument is a path (as a bytearray), the file's contents (as a memoryview), or None.
  Module(const py::object& file, const py::object& weights) {
    open(file, host_.platform.file);
    open(weights, host_.platform.weights);
    host_.platform.logger = [](depute_log_level level, const char* message) {
      const py::gil_scoped_acquire gil;
      try {
        const py::object logger = py::module_::import("logging").attr("getLogger")("depute");
        logger.attr("log")(10 * (level + 1), "%s", to_text(message));
      } catch (py::error_already_set& error) {
        error.discard_as_unraisable("depute's log");
      }
    };
  }

  void limit(const py::dict& limits) {
    for (const auto& [name, field] : kLimits) host_.limits.*field = limits[name].cast<uint64_t>();
  }

  // None verifies checksums if the files have them. True also requires them, and False skips them.
  void set_verify(std::optional<bool> verify) {
    host_.verify = !verify ? Verify::kIfPresent : *verify ? Verify::kAlways : Verify::kNever;
  }

  void set_cache(const std::string& folder) { host_.platform.cache_root = folder; }

  // Verifies the file without loading it.
  void verify() {
    Context ctx(host_.platform);
    Program program;
    check(program.open(ctx, host_.platform.file.bytes(), {}), ctx.message());
    check(program.verify(ctx, host_.verify), ctx.message());
  }

  // Returns the ids of the file's backends, and the names of its kernels that are not built in.
  py::tuple needs() {
    Context ctx(host_.platform);
    ctx.limits = host_.limits;
    Program program;
    check(program.open(ctx, host_.platform.file.bytes(), {}), ctx.message());
    py::dict backends, kernels;
    for (flat::Table plan : program.plans()) {
      for (flat::Table delegate : plan.vector<flat::Table>(schema::plan::kDelegates)) {
        backends[to_text(delegate.string(schema::delegate::kId))] = true;
      }
      for (flat::Table op : plan.vector<flat::Table>(schema::plan::kOperators)) {
        const char* name = "";
        check(operator_name(ctx, op, name), ctx.message());
        if (!find_portable_kernel(name)) kernels[to_text(name)] = true;
      }
      check(program.check(ctx), ctx.message());
    }
    return py::make_tuple(py::list(backends), py::list(kernels));
  }

  void load(std::vector<std::shared_ptr<Plugin>> plugins, size_t threads,
            const std::vector<Option>& given) {
    plugins_ = std::move(plugins);
    std::vector<const depute_plugin*> described;
    for (const auto& plugin : plugins_) described.push_back(plugin->described);
    std::vector<depute_option> options;
    for (const Option& o : given) options.push_back({o[0].c_str(), o[1].c_str(), o[2].c_str()});
    Message message;
    Status status;
    {
      const py::gil_scoped_release unlocked;
      status = host_.load(threads, described, {options.data(), options.size()}, message);
    }
    check(status, message);
    host_.platform.interrupter = handler_raised;
  }

  size_t alternative() const { return host_.executor->alternative(); }

  py::list skipped() const {
    py::list reasons;
    for (const char* why : host_.executor->skipped()) reasons.append(to_text(why));
    return reasons;
  }

  void cancel() { depute_cancel(&host_); }
  uint64_t cancellations() const { return host_.platform.cancellations; }

  py::capsule handle() { return py::capsule(&host_); }

  py::list methods() const {
    py::list names;
    for (const Method& method : host_.executor->methods()) names.append(to_text(method.name()));
    return names;
  }

  // Returns the inputs, the outputs, and JSON for how they nest. Each input and output is (name,
  // dtype, lower bounds of the sizes, upper bounds, value).
  py::tuple describe(std::string_view name) const {
    const Method& method = find(name);
    py::list inputs, outputs;
    for (const Inputs::Input& input : method.inputs()) {
      inputs.append(describe_value(input.name, input.declared, input.info));
    }
    const auto infos = method.metadata().vector<flat::Table>(schema::method::kOutputs);
    for (const Value& output : method.declared_outputs()) {
      const size_t index = outputs.size();
      outputs.append(
          describe_value("", output, index < infos.size() ? infos[index] : flat::Table()));
    }
    return py::make_tuple(inputs, outputs,
                          to_text(method.metadata().string(schema::method::kNesting)));
  }

  py::list run(std::string_view name, const py::tuple& given) {
    return run_into(name, given, {}, cancellations());
  }

  // `out` is empty, or has a DeviceTensor or None for each output. `started_at` is the value that
  // `cancellations()` had when the run was requested. The run is cancelled if that count changes.
  py::list run_into(std::string_view name, const py::tuple& given,
                    const std::vector<DeviceTensor*>& out, uint64_t started_at) {
    Method& method = find(name);
    const size_t count = given.size();
    std::vector<Borrowed> borrowed(count);
    std::vector<depute_argument> inputs(count);
    for (size_t i = 0; i < count && count == method.inputs().size(); ++i) {
      const Inputs::Input& input = method.inputs()[i];
      const Value& declared = input.declared;
      const depute_dtype wanted = declared.kind == DEPUTE_TENSOR ? declared.as.tensor->dtype : -1;
      const std::string problem = borrowed[i].read(given[i], wanted, input.written, inputs[i]);
      if (problem.empty()) continue;
      Message message;
      message.append({name, ": "});
      explain_input(message, input, i, problem);
      check({DEPUTE_INVALID_ARGUMENT}, message);
    }
    std::vector<depute_argument> destinations;
    for (const DeviceTensor* tensor : out)
      destinations.push_back(tensor ? tensor->argument : depute_argument{});
    const std::function<py::object()> owner = [&] {
      py::list owners;
      owners.append(py::cast(this));
      for (const Borrowed& input : borrowed) owners.append(input.owner());
      return owners;
    };
    const auto lock = locked([&] {
      const auto* outer = std::exchange(memory_owner, &owner);
      const Status status = host_.run_started(method, {inputs.data(), count},
                                              {destinations.data(), out.size()}, started_at);
      memory_owner = outer;
      return status;
    });
    for (size_t i = 0; i < count; ++i) {
      if (method.inputs()[i].written) borrowed[i].finish_write();
    }
    py::list outputs(method.outputs().size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value& value = *method.outputs()[i];
      DeviceTensor* tensor = out.empty() ? nullptr : out[i];
      outputs[i] = tensor ? py::none() : to_python(value);
      if (!tensor) continue;
      tensor->argument = depute::describe(value, false);
      tensor->argument.kind = DEPUTE_DEVICE_TENSOR;
      tensor->argument.data = tensor->buffer.get();
    }
    return outputs;
  }

  void reset() {
    locked([&] { return host_.executor->reset(); });
  }

  void seed(uint64_t seed) {
    locked([&] { return host_.executor->context().seed(seed), Status{}; });
  }

  // Starts to record events, or stops and returns them as (name, handle, start, end).
  py::list record(bool on) {
    const auto lock = locked([] { return Status{}; });
    host_.platform.listener = nullptr;
    if (on) {
      host_.platform.listener = [this](const depute_event& e) {
        events_.emplace_back(e.name, e.handle, e.start_ns, e.end_ns);
      };
    }
    return py::cast(std::exchange(events_, {}));
  }

  // Makes runs append (number of events so far, handle, array) to the list `values` for each
  // intermediate tensor, as long as `record` is on. Passing None turns this off.
  void watch(const py::object& values) {
    const auto lock = locked([] { return Status{}; });
    host_.platform.watcher = nullptr;
    if (values.is_none()) return;
    host_.platform.watcher = [this, values](int64_t handle, const depute_tensor& shown) {
      if (!depute_dtype_size(shown.dtype) || shown.rank < 0 || shown.rank > kMaxRank) return;
      const py::gil_scoped_acquire gil;
      Tensor tensor{shown};
      Value value{DEPUTE_TENSOR, 0, {}};
      value.as.tensor = &tensor;
      values.attr("append")(py::make_tuple(events_.size(), handle, to_python(value)));
    };
  }

  // Returns a view of the file's bytes, which is valid only while the module lives.
  py::memoryview file() {
    locked([&] { return host_.platform.check_files(false, host_.executor->context().message()); });
    const depute_bytes bytes = host_.platform.file.bytes();
    return py::memoryview::from_memory(bytes.data, bytes.size);
  }

  uint64_t backends_ns() const {
    uint64_t total = 0;
    for (const Method& method : host_.executor->methods()) total += method.backends_ns();
    return total;
  }

 private:
  void open(const py::object& given, FileBytes& source) {
    if (given.is_none()) return;
    if (py::isinstance<py::bytearray>(given)) {
      Message message;
      return check(source.open(std::string(py::bytearray(given)).c_str(), message), message);
    }
    const py::buffer_info& view = buffers_.emplace_back(py::buffer(given).request());
    source.borrow(view.ptr, view.size * view.itemsize);
  }

  Method& find(std::string_view name) const {
    if (Method* method = host_.executor->find(name)) return *method;
    Message message;
    host_.executor->explain_missing(name, message);
    raise_error("InputError", message.text());
  }

  // Locks the module, calls `work`, and returns the lock. The GIL is released meanwhile, since a
  // Python backend on another thread may need it.
  template <class Work>
  std::unique_lock<RunMutex> locked(const Work& work) {
    if (host_.mutex.is_held_by_this_thread()) {
      raise_error("InputError",
                  "a signal handler or a kernel called the module that it interrupts");
    }
    std::unique_lock lock(host_.mutex, std::defer_lock);
    Status status;
    {
      const py::gil_scoped_release unlocked;
      if (!lock.try_lock()) {
        while (!lock.try_lock_for(std::chrono::milliseconds(100)) && !handler_raised()) continue;
      }
      if (lock) status = work();
    }
    if (!lock) check({DEPUTE_CANCELLED}, {});
    check(status, host_.executor->context().message());
    return lock;
  }

  static py::tuple describe_value(const char* name, const Value& value, flat::Table info = {}) {
    if (value.kind != DEPUTE_TENSOR) {
      const bool varies = info.get<uint8_t>(schema::input::kVaries);
      return py::make_tuple(to_text(name), py::none(), py::none(), py::none(),
                            varies ? py::ellipsis() : to_python(value));
    }
    const StoredTensor& tensor = stored(value);
    py::list least, largest;
    for (int32_t dim = 0; dim < tensor.rank; ++dim) {
      least.append(min_size(tensor, info, dim));
      largest.append(tensor.max_sizes[dim]);
    }
    return py::make_tuple(to_text(name), dtype_name(tensor.type()), py::tuple(least),
                          py::tuple(largest), py::none());
  }

  // The buffers and the plugins are declared first, so that they outlive the executor.
  std::vector<py::buffer_info> buffers_;
  std::vector<std::shared_ptr<Plugin>> plugins_;
  depute_module host_;
  std::vector<std::tuple<std::string, int64_t, uint64_t, uint64_t>> events_;
};

std::shared_ptr<Plugin> open_library(const std::string& path) {
  auto plugin = std::make_shared<Plugin>();
  Message message;
  check(open_plugin(path.c_str(), plugin->described, message), message);
  return plugin;
}

py::list kernel_names(const Plugin& plugin) {
  py::list names;
  for (const depute_kernel* kernel : kernels_of(plugin.described)) names.append(kernel->name);
  return names;
}

// Raises an error, with the reason, if one of the plugin's backends cannot run here.
void check_available(const Plugin& plugin) {
  BareHost host({&plugin.described, 1});
  for (const depute_backend* backend : backends_of(plugin.described)) {
    BackendSession session;
    check(host.plugins.available(backend->id, session), host.ctx.message());
  }
}

// Returns the description of each device, by name.
py::dict devices(const Plugin& plugin) {
  BareHost host;
  std::vector<std::pair<std::string, std::string>> found;
  const depute_device_found add = [](void* list, const char* name, const char* about) {
    static_cast<decltype(found)*>(list)->emplace_back(name, about);
  };
  for (const depute_backend* backend : backends_of(plugin.described)) {
    const auto list = DEPUTE_OPTIONAL(backend, devices);
    if (!list) continue;
    check(host.plugins.call(
              [&] { return list(host.plugins.host(), backend->user_data, add, &found); }),
          host.ctx.message());
  }
  py::dict named;
  for (const auto& [name, about] : found) named[to_text(name)] = to_text(about);
  return named;
}

// Returns (key, depute_kind, choices, help) for each option, or None if the plugin declares none.
py::object options(const Plugin& plugin) {
  if (!options_of(plugin.described).data()) return py::none();
  py::list declared;
  for (const depute_option_info& o : options_of(plugin.described)) {
    declared.append(
        py::make_tuple(o.key, o.kind, o.choices ? o.choices : "", o.help ? o.help : ""));
  }
  return declared;
}

py::dict kernel_traits() {
  py::dict traits;
  for (KernelFamily family : portable_kernels()) {
    for (const Kernel& kernel : family()) traits[kernel.name] = kernel.traits;
  }
  return traits;
}

}  // namespace
}  // namespace depute

PYBIND11_MODULE(_native, module) {
  using namespace depute;
  module.attr("version") = depute_version();
  module.attr("default_limits") = default_limits();
  find_main_thread();
  module.def("kernels", kernel_traits);
  module.def("open_library", open_library);
  module.def("python_plugin", python_plugin);
  py::class_<Plugin, std::shared_ptr<Plugin>>(module, "Plugin")
      .def("kernels", kernel_names)
      .def("devices", devices)
      .def("options", options)
      .def("check_available", check_available);
  bind_device_tensor(module);
  bind_draft(module);
  bind_host(module);
  bind_generator(module);
  bind_text(module);
  bind_trainer(module);
  py::class_<Module>(module, "Module")
      .def(py::init<const py::object&, const py::object&>())
      .def("limit", &Module::limit)
      .def("set_verify", &Module::set_verify)
      .def("verify", &Module::verify)
      .def("needs", &Module::needs)
      .def("load", &Module::load)
      .def("alternative", &Module::alternative)
      .def("handle", &Module::handle)
      .def("methods", &Module::methods)
      .def("describe", &Module::describe)
      .def("run", &Module::run)
      .def("run_into", &Module::run_into)
      .def("cancel", &Module::cancel)
      .def("cancellations", &Module::cancellations)
      .def("skipped", &Module::skipped)
      .def("set_cache", &Module::set_cache)
      .def("reset", &Module::reset)
      .def("seed", &Module::seed)
      .def("watch", &Module::watch)
      .def("file", &Module::file)
      .def("backends_ns", &Module::backends_ns)
      .def("record", &Module::record);
}
