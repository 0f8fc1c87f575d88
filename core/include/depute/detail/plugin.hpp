// The C ABI's tables, for a backend that is two C++ classes:
//
//   Session(const depute_open_args&)
//   Partition(Session&, const depute_init_args&), with `execute(args)` and perhaps `reset()`
#pragma once

#include <type_traits>

#include "depute/detail/failure.hpp"

namespace depute {
inline namespace for_backends {

template <class Partition, class = void>
constexpr bool kResets = false;
template <class Partition>
constexpr bool kResets<Partition, std::void_t<decltype(&Partition::reset)>> = true;

struct NoTurn {};

// A `Turn` lives as long as each call. `is_available` is as in depute_backend.
template <class Session, class Partition, class Turn = NoTurn>
constexpr depute_backend backend_of(const char* id,
                                    decltype(depute_backend::is_available) is_available = nullptr,
                                    const void* user_data = nullptr) {
  depute_backend table = {};
  table.struct_size = sizeof(table);
  table.id = id;
  table.user_data = const_cast<void*>(user_data);
  table.is_available = is_available;
  table.open = [](const depute_open_args* args, void** session) {
    [[maybe_unused]] Turn turn;
    return status_of(args->host, [&] { *session = new Session(*args); });
  };
  table.close = [](void* session) {
    [[maybe_unused]] Turn turn;
    delete static_cast<Session*>(session);
  };
  table.init = [](const depute_init_args* args, void** handle) {
    [[maybe_unused]] Turn turn;
    Session& session = *static_cast<Session*>(args->session);
    return status_of(args->host, [&] { *handle = new Partition(session, *args); });
  };
  table.execute = [](void* handle, const depute_execute_args* args) {
    [[maybe_unused]] Turn turn;
    return status_of(args->host, [&] { static_cast<Partition*>(handle)->execute(*args); });
  };
  table.destroy = [](void* handle) {
    [[maybe_unused]] Turn turn;
    delete static_cast<Partition*>(handle);
  };
  if constexpr (kResets<Partition>) {
    table.reset = [](void* handle, const depute_host* host) {
      [[maybe_unused]] Turn turn;
      return status_of(host, [&] { static_cast<Partition*>(handle)->reset(); });
    };
  }
  return table;
}

// For a backend whose driver or library has threads or locks of its own.
constexpr depute_backend fork_unsafe(depute_backend table) {
  table.flags |= DEPUTE_BACKEND_FORK_UNSAFE;
  return table;
}

template <size_t Count>
constexpr depute_plugin plugin_of(const char* name, const char* version,
                                  const depute_backend* const (&backends)[Count]) {
  return {sizeof(depute_plugin),
          DEPUTE_ABI_MAJOR,
          DEPUTE_ABI_MINOR,
          name,
          version,
          backends,
          Count,
          nullptr,
          0};
}

}  // namespace for_backends
}  // namespace depute
