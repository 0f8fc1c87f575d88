// The C ABI.

#include "partition.hpp"

namespace depute::vulkan {
namespace {

template <class Action>
depute_status guarded(const depute_host* host, Action action) noexcept {
  return failures::status_of(host, "the Vulkan backend ran out of host memory", action);
}

depute_status init(const depute_init_args* args, void** handle) {
  return guarded(args->host,
                 [&] { *handle = new Partition(*static_cast<Session*>(args->session), *args); });
}

depute_status execute(void* handle, const depute_execute_args* args) {
  return guarded(args->host, [&] { static_cast<Partition*>(handle)->execute(*args); });
}

void destroy(void* handle) { delete static_cast<Partition*>(handle); }

depute_status is_available(const depute_host* host, void*) {
  return guarded(host, [] { choose_hardware(instance(), ""); });
}

depute_status open_session(const depute_open_args* args, void** session) {
  return guarded(args->host, [&] {
    std::map<std::string, std::string> options = {{"device", ""}, {"pipeline_cache", ""}};
    for (size_t i = 0; i < args->option_count; ++i) {
      const depute_option& option = args->options[i];
      if (!options.count(option.key)) {
        fail(DEPUTE_INVALID_ARGUMENT, "vulkan has no option \"", option.key,
             "\"; it takes device and pipeline_cache");
      }
      options[option.key] = option.value;
    }
    *session = new Session(args->host, options["device"], options["pipeline_cache"]);
  });
}

void close_session(void* session) { delete static_cast<Session*>(session); }

depute_status reset(void* handle, const depute_host* host) {
  return guarded(host, [&] { static_cast<Partition*>(handle)->reset(); });
}

constexpr depute_backend kBackend = {
    sizeof(depute_backend), "DeputeVulkan", nullptr,       init, execute, destroy,
    is_available,           open_session,   close_session, reset};
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_plugin kPlugin = {sizeof(depute_plugin),
                                   DEPUTE_ABI_MAJOR,
                                   DEPUTE_ABI_MINOR,
                                   "vulkan",
                                   DEPUTE_VULKAN_VERSION,
                                   kBackends,
                                   1,
                                   nullptr,
                                   0};

}  // namespace
}  // namespace depute::vulkan

DEPUTE_PLUGIN(vulkan, depute::vulkan::kPlugin)
