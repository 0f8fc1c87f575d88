// Header-only helpers for writing a backend in C++17, on top of the C ABI in backend.h.
//
// Write two classes, and `backend_of` makes the C function table from them:
//
//   struct Session {  // One per loaded model. It holds what the model's partitions share.
//     explicit Session(const depute_open_args& args);
//   };
//   struct Partition {  // One per delegated subgraph.
//     Partition(Session& session, const depute_init_args& args);
//     void execute(const depute_execute_args& args);
//     void reset();  // Optional. Restores the mutable buffers to their initial values.
//   };
//   constexpr depute_backend kBackend = depute::backend_of<Session, Partition>("AcmeBackend");
//   constexpr const depute_backend* kBackends[] = {&kBackend};
//   constexpr depute_plugin kPlugin = depute::plugin_of("acme", "1.0", kBackends);
//   DEPUTE_PLUGIN(acme, kPlugin)
//
// `with_options`, `with_devices` and `with_memory` add the optional parts of the ABI.
// The constructors, `execute` and `reset` report errors by throwing, usually with `depute::fail`.
// DeputePlugin.cmake, in this folder, builds the plugin's library.
#pragma once

#include <type_traits>

#include "depute/backend/arena.hpp"
#include "depute/backend/blob.hpp"
#include "depute/backend/failure.hpp"
#include "depute/backend/nan.hpp"
#include "depute/backend/options.hpp"
#include "depute/backend/sizes.hpp"

namespace depute {
inline namespace for_backends {

template <class Partition, class = void>
constexpr bool kHasReset = false;
template <class Partition>
constexpr bool kHasReset<Partition, std::void_t<decltype(&Partition::reset)>> = true;

struct NoLock {};

// Makes the function table of the backend whose id in model files is `id`. `is_available` and
// `user_data` go into the fields of the same names. A `Lock` object is alive during every call of
// Session or Partition, so a backend can serialize its calls across all models.
template <class Session, class Partition, class Lock = NoLock>
constexpr depute_backend backend_of(const char* id,
                                    decltype(depute_backend::is_available) is_available = nullptr,
                                    const void* user_data = nullptr) {
  depute_backend table = {};
  table.struct_size = sizeof(table);
  table.id = id;
  table.user_data = const_cast<void*>(user_data);
  table.is_available = is_available;
  table.open = [](const depute_open_args* args, void** session) {
    [[maybe_unused]] Lock lock;
    return status_of(args->host, [&] { *session = new Session(*args); });
  };
  table.close = [](void* session) {
    [[maybe_unused]] Lock lock;
    delete static_cast<Session*>(session);
  };
  table.init = [](const depute_init_args* args, void** handle) {
    [[maybe_unused]] Lock lock;
    Session& session = *static_cast<Session*>(args->session);
    return status_of(args->host, [&] { *handle = new Partition(session, *args); });
  };
  table.execute = [](void* handle, const depute_execute_args* args) {
    [[maybe_unused]] Lock lock;
    return status_of(args->host, [&] { static_cast<Partition*>(handle)->execute(*args); });
  };
  table.destroy = [](void* handle) {
    [[maybe_unused]] Lock lock;
    delete static_cast<Partition*>(handle);
  };
  if constexpr (kHasReset<Partition>) {
    table.reset = [](void* handle, const depute_host* host) {
      [[maybe_unused]] Lock lock;
      return status_of(host, [&] { static_cast<Partition*>(handle)->reset(); });
    };
  }
  return table;
}

// Marks a backend whose driver or library has threads or locks that do not survive a fork.
constexpr depute_backend fork_unsafe(depute_backend table) {
  table.flags |= DEPUTE_BACKEND_FORK_UNSAFE;
  return table;
}

// The name and the description of each device.
using Devices = std::vector<std::pair<std::string, std::string>>;

template <Devices (*List)()>
constexpr depute_backend with_devices(depute_backend table) {
  table.devices = [](const depute_host* host, void*, depute_device_found found, void* closure) {
    return status_of(host, [&] {
      for (const auto& [name, about] : List()) found(closure, name.c_str(), about.c_str());
    });
  };
  return table;
}

template <class Session, class Buffer>
constexpr depute_device_memory kDeviceMemory = {
    sizeof(depute_device_memory),
    [](void* session, const depute_host* host, size_t size, void** buffer) {
      return status_of(host, [&] { *buffer = new Buffer(*static_cast<Session*>(session), size); });
    },
    [](void* buffer) { delete static_cast<Buffer*>(buffer); },
    [](void* buffer, const depute_host* host, const void* from, size_t size) {
      return status_of(host, [&] { static_cast<Buffer*>(buffer)->upload(from, size); });
    },
    [](void* buffer, const depute_host* host, void* to, size_t size) {
      return status_of(host, [&] { static_cast<Buffer*>(buffer)->download(to, size); });
    }};

// Adds device memory. The class needs `Buffer(Session&, size)`, `upload(from, size)` and
// `download(to, size)`, and must not keep a reference to the session.
template <class Session, class Buffer>
constexpr depute_backend with_memory(depute_backend table) {
  table.memory = &kDeviceMemory<Session, Buffer>;
  return table;
}

// Returns an argument's buffer, or null if it is in host memory. Outputs are numbered after inputs.
template <class Buffer>
Buffer* buffer_of(const depute_execute_args& args, size_t index) {
  const bool has_buffers = DEPUTE_HAS(&args, buffers) && args.buffers;
  return has_buffers ? static_cast<Buffer*>(args.buffers[index]) : nullptr;
}

// Returns the plugin's folder for compiled models, or "" if there is none.
inline std::string cache_folder(const depute_host* host, const char* plugin) {
  const char* folder = DEPUTE_HAS(host, cache_folder) ? host->cache_folder(host, plugin) : nullptr;
  return folder ? folder : "";
}

// Describes a plugin that has these backends and no extra kernels.
template <size_t Count>
constexpr depute_plugin plugin_of(const char* name, const char* version,
                                  const depute_backend* const (&backends)[Count]) {
  constexpr size_t kSize = sizeof(depute_plugin);
  return {kSize, DEPUTE_ABI_MAJOR, DEPUTE_ABI_MINOR, name, version, backends, Count, nullptr, 0};
}

// Declares the plugin's run-time options. Read them with `Options(args).get(key)`.
template <size_t Count>
constexpr depute_plugin with_options(depute_plugin plugin,
                                     const depute_option_info (&options)[Count]) {
  plugin.options = options;
  plugin.option_count = Count;
  return plugin;
}

}  // namespace for_backends
}  // namespace depute
