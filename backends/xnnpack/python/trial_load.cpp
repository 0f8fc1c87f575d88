// Lets export check that the plugin can load a blob, with neither a model file nor depute's
// runtime. depute_xnnpack/trial_load.py calls it. It is built only into the Python package.
#include <algorithm>
#include <cstdio>
#include <list>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "depute/backend.h"

DEPUTE_API const depute_plugin* depute_xnnpack_plugin(void);

namespace {

constexpr std::align_val_t kAlignment{64};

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
      return operator new(size, kAlignment, std::nothrow);
    };
    release = [](const depute_host*, void* memory) { operator delete(memory, kAlignment); };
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

  // Returns memory that the plugin may read. Kernels read DEPUTE_OVERREAD bytes past the end, so
  // the buffer is copied if that could leave its last page, or if it is misaligned.
  depute_bytes lend(depute_bytes buffer) {
    const auto* begin = static_cast<const char*>(buffer.data);
    const size_t size = buffer.size;
    const size_t end = reinterpret_cast<uintptr_t>(begin + size) % 4096;
    const bool aligned = reinterpret_cast<uintptr_t>(begin) % 4 == 0;
    if (aligned && end > 0 && end + DEPUTE_OVERREAD <= 4096) return {begin, size};
    std::vector<char>& copy = copies.emplace_back(size + DEPUTE_OVERREAD);
    std::copy_n(begin, size, copy.begin());
    return {copy.data(), size};
  }

  mutable std::string failure;
  std::map<std::string, depute_bytes> data;
  std::list<std::vector<char>> copies;
};

}  // namespace

// Returns whether the blob loads, and otherwise writes the reason to `why`. The arguments have
// their upper-bound sizes, and a rank of -1 stands for a scalar.
DEPUTE_API bool depute_xnnpack_loads(const depute_bytes* blob, const char* const* keys,
                                     const depute_bytes* named_data, size_t named_count,
                                     depute_tensor* arguments, size_t argument_count,
                                     size_t outputs, char* why, size_t why_size) {
  Host host;
  for (size_t i = 0; i < named_count; ++i) host.data[keys[i]] = host.lend(named_data[i]);
  std::vector<depute_value> values(argument_count, depute_value{DEPUTE_INT, 0, {}});
  std::vector<const depute_value*> pointers;
  for (size_t i = 0; i < argument_count; ++i) {
    pointers.push_back(&values[i]);
    if (arguments[i].rank < 0) continue;
    values[i].kind = DEPUTE_TENSOR;
    values[i].as.tensor = &arguments[i];
  }

  const depute_backend& backend = *depute_xnnpack_plugin()->backends[0];
  const depute_option plan = {"xnnpack", "plan", "load"};
  const depute_open_args open = {sizeof(open), &host, nullptr, &plan, 1};
  void *session = nullptr, *handle = nullptr;
  const bool opened = backend.open(&open, &session) == DEPUTE_OK;
  const depute_init_args init = {sizeof(init),    &host,   session, host.lend(*blob),
                                 nullptr,         0,       "",      pointers.data(),
                                 pointers.size(), &outputs};
  const bool loaded = opened && backend.init(&init, &handle) == DEPUTE_OK;
  if (loaded) backend.destroy(handle);
  if (opened) backend.close(session);
  std::snprintf(why, why_size, "%s", host.failure.c_str());
  return loaded;
}
