// The C ABI.
#include <exception>
#include <new>

#include "partition.hpp"

namespace depute::xnnpack {
namespace {

template <class Action>
depute_status guarded(const depute_host* host, const char* doing, Action action) noexcept {
  try {
    action();
    return DEPUTE_OK;
  } catch (const Failure& failure) {
    // An empty message means that the host has recorded its own.
    if (failure.message.empty()) return failure.status;
    return host->fail(host, failure.status, (doing + failure.message).c_str());
  } catch (const std::bad_alloc&) {
    return host->fail(host, DEPUTE_OUT_OF_MEMORY, "the XNNPACK backend ran out of memory");
  } catch (const std::exception& error) {
    return host->fail(host, DEPUTE_BACKEND_FAILED, error.what());
  }
}

depute_status init(const depute_init_args* args, void** handle) {
  return guarded(args->host, "cannot load the XNNPACK blob: ", [&] {
    *handle = new Partition(*static_cast<Session*>(args->session), *args);
  });
}

depute_status execute(void* handle, const depute_execute_args* args) {
  return guarded(args->host, "", [&] { static_cast<Partition*>(handle)->execute(*args); });
}

void destroy(void* handle) { delete static_cast<Partition*>(handle); }

depute_status is_available(const depute_host* host, void*) { return guarded(host, "", initialize); }

depute_status open(const depute_open_args* args, void** session) {
  return guarded(args->host, "", [&] {
    auto opened = std::make_unique<Session>(args->host);
    for (size_t i = 0; i < args->option_count; ++i) {
      const std::string_view key = args->options[i].key, value = args->options[i].value;
      if (key != "winograd" || (value != "on" && value != "off")) {
        fail(DEPUTE_INVALID_ARGUMENT, "xnnpack has no option \"", key, "\" with the value \"",
             value, "\"; it takes only winograd, which is on or off");
      }
      opened->allows_winograd = value == "on";
    }
    *session = opened.release();
  });
}

void close(void* session) { delete static_cast<Session*>(session); }

constexpr depute_backend kBackend = {sizeof(depute_backend),
                                     "XnnpackBackend",
                                     nullptr,
                                     init,
                                     execute,
                                     destroy,
                                     is_available,
                                     open,
                                     close,
                                     nullptr};
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = {sizeof(depute_plugin),
                                   DEPUTE_ABI_MAJOR,
                                   DEPUTE_ABI_MINOR,
                                   "xnnpack",
                                   DEPUTE_XNNPACK_VERSION,
                                   kBackends,
                                   1,
                                   nullptr,
                                   0};

}  // namespace
}  // namespace depute::xnnpack

DEPUTE_PLUGIN(xnnpack, depute::xnnpack::kPlugin)
