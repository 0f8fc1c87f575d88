// The part of the C API that needs an operating system.
#include "runtime/api/api.hpp"

namespace depute {
namespace {

template <class Open>
Status load(const depute_load_options* given, depute_module** result, const Open& open) {
  depute_load_options options;
  DEPUTE_TRY(read_options(given, result, options));
  auto module = std::make_unique<depute_module>();
  HostPlatform& platform = module->platform;
  DEPUTE_TRY(open(platform.file));
  if (options.weights_path) DEPUTE_TRY(platform.weights.open(options.weights_path, last_error));
  if (options.weights.data) {
    if (options.weights_path) return refuse({"set the options' weights or weights_path, not both"});
    platform.weights.borrow(options.weights.data, options.weights.size);
  }
  DEPUTE_TRY(read_limits(options.limits, module->limits));
  module->verify = verify_of(options);
  if (options.cache_folder) platform.cache_root = options.cache_folder;
  if (options.log) {
    platform.logger = [options](depute_log_level level, const char* message) {
      options.log(options.user_data, level, message);
    };
  }
  if (options.now_ns) platform.clock = [options] { return options.now_ns(options.user_data); };
  DEPUTE_TRY(module->load(options.threads, registered_plugins(),
                          {options.options, options.option_count}, last_error));
  *result = module.release();
  return {};
}

}  // namespace
}  // namespace depute

using namespace depute;

depute_status depute_register_plugin(const depute_plugin* plugin) {
  return without_exceptions([&] { return register_plugin(plugin, last_error); });
}

depute_status depute_load_plugin(const char* path) {
  const depute_plugin* plugin = nullptr;
  const depute_status status =
      without_exceptions([&] { return open_plugin(path, plugin, last_error); });
  return status == DEPUTE_OK ? depute_register_plugin(plugin) : status;
}

depute_status depute_load(const char* path, const depute_load_options* options,
                          depute_module** module) {
  const auto open = [&](FileBytes& file) { return file.open(path ? path : "", last_error); };
  return without_exceptions([&] { return load(options, module, open); });
}

depute_status depute_load_fd(int fd, int64_t offset, int64_t length,
                             const depute_load_options* options, depute_module** module) {
  const auto open = [&](FileBytes& file) { return file.open(fd, offset, length, last_error); };
  return without_exceptions([&] { return load(options, module, open); });
}

depute_status depute_load_bytes(const void* data, size_t size, const depute_load_options* options,
                                depute_module** module) {
  const auto open = [&](FileBytes& file) { return file.borrow(data, size), Status{}; };
  return without_exceptions([&] { return load(options, module, open); });
}

void depute_free(depute_module* module) { delete module; }

void depute_listen(depute_module* module, void (*listener)(void*, const depute_event*),
                   void* user_data) {
  const ModuleLock lock(*module);
  module->platform.listener = nullptr;
  if (!listener) return;
  module->platform.listener = [=](const depute_event& event) { listener(user_data, &event); };
}
