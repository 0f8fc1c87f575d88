// A Python module with which export checks that the plugin can load a blob. It calls the plugin's
// C ABI directly, so it needs neither a model file nor depute's runtime.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdlib>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "depute/backend.h"

namespace py = pybind11;

DEPUTE_API const depute_plugin* depute_xnnpack_plugin(void);

namespace {

// A tensor argument's dtype and upper-bound sizes, or nothing for a scalar argument.
using Argument = std::optional<std::pair<depute_dtype, std::vector<int64_t>>>;

// A stand-in for depute's runtime, with only the services that `open` and `init` use.
struct Host : depute_host {
  Host() : depute_host{} {
    struct_size = sizeof(depute_host);
    abi_major = DEPUTE_ABI_MAJOR;
    abi_minor = DEPUTE_ABI_MINOR;
    threads = 1;
    fail = [](const depute_host* host, depute_status status, const char* message) {
      static_cast<const Host*>(host)->failure = message;
      return status;
    };
    allocate = [](const depute_host*, size_t size) {
      return std::aligned_alloc(64, (size / 64 + 1) * 64);
    };
    release = [](const depute_host*, void* memory) { std::free(memory); };
    discard = [](const depute_host*, depute_bytes) {};
    named_data = [](const depute_host* host, const char* key,
                    depute_bytes* found) -> depute_status {
      const auto& all = static_cast<const Host*>(host)->data;
      const auto entry = all.find(key);
      if (entry == all.end()) return host->fail(host, DEPUTE_INVALID_FILE, "a weight is missing");
      *found = entry->second;
      return DEPUTE_OK;
    };
  }

  // Copies the buffer only if it is misaligned, or if a kernel's over-read could leave its page.
  depute_bytes lend(const py::buffer& buffer) {
    const py::buffer_info& info = views.emplace_back(buffer.request());
    const auto* begin = static_cast<const char*>(info.ptr);
    const size_t size = info.size * info.itemsize;
    const size_t end = reinterpret_cast<uintptr_t>(begin + size) % 4096;
    const bool aligned = reinterpret_cast<uintptr_t>(begin) % 4 == 0;
    if (aligned && end > 0 && end + DEPUTE_OVERREAD <= 4096) return {begin, size};
    std::vector<char>& copy = copies.emplace_back(size + DEPUTE_OVERREAD);
    std::copy_n(begin, size, copy.begin());
    return {copy.data(), size};
  }

  mutable std::string failure;
  std::map<std::string, depute_bytes> data;
  std::list<py::buffer_info> views;
  std::list<std::vector<char>> copies;
};

std::optional<std::string> why_refused(const py::buffer& blob,
                                       const std::map<std::string, py::buffer>& named_data,
                                       const std::vector<Argument>& arguments, size_t outputs) {
  Host host;
  for (const auto& [key, buffer] : named_data) host.data[key] = host.lend(buffer);
  std::vector<depute_tensor> tensors(arguments.size());
  std::vector<depute_value> values(arguments.size(), depute_value{DEPUTE_INT, 0, {}});
  std::vector<const depute_value*> pointers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    pointers.push_back(&values[i]);
    if (!arguments[i]) continue;
    const auto& [dtype, sizes] = *arguments[i];
    tensors[i] = {nullptr, sizes.data(), static_cast<int32_t>(sizes.size()), dtype};
    values[i].kind = DEPUTE_TENSOR;
    values[i].as.tensor = &tensors[i];
  }

  const depute_backend& backend = *depute_xnnpack_plugin()->backends[0];
  const depute_option plan = {"xnnpack", "plan", "load"};
  const depute_open_args open = {sizeof(open), &host, nullptr, &plan, 1};
  void *session = nullptr, *handle = nullptr;
  if (backend.open(&open, &session) != DEPUTE_OK) return host.failure;
  const depute_init_args init = {sizeof(init),    &host,   session, host.lend(blob),
                                 nullptr,         0,       "",      pointers.data(),
                                 pointers.size(), &outputs};
  const bool loaded = backend.init(&init, &handle) == DEPUTE_OK;
  if (loaded) backend.destroy(handle);
  backend.close(session);
  return loaded ? std::nullopt : std::optional(host.failure);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("why_refused", &why_refused, py::arg("blob"), py::arg("named_data"),
             py::arg("arguments"), py::arg("outputs"),
             "Why XNNPACK cannot load the blob for these arguments, or None if it can.");
}
