// The process's list of plugins, and the loading of a plugin's shared library.
#include "depute/system.hpp"
#include "runtime/host/host_module.hpp"

// built_in.inc, which sdk/backends.cmake generates, lists the backends linked into this build.
#if __has_include("built_in.inc")
#include "built_in.inc"
#else
#define DEPUTE_BUILT_IN
#endif
#define DEPUTE_BACKEND(name) extern "C" const depute_plugin* depute_##name##_plugin();
DEPUTE_BUILT_IN
#undef DEPUTE_BACKEND

namespace depute {
namespace {

std::vector<const depute_plugin*>& registry() {
#define DEPUTE_BACKEND(name) depute_##name##_plugin(),
  static std::vector<const depute_plugin*> plugins{DEPUTE_BUILT_IN};
  return plugins;
}

Status check(const depute_plugin* plugin, Message& message) {
  BareHost host;
  const Status status = check_plugin(host.ctx, plugin);
  message = host.ctx.message();
  return status;
}

}  // namespace

Status register_plugin(const depute_plugin* plugin, Message& message) {
  DEPUTE_TRY(check(plugin, message));
  const std::lock_guard lock(process_mutex());
  for (const depute_plugin*& known : registry()) {
    if (std::string_view(known->name) != plugin->name) continue;
    known = plugin;
    return {};
  }
  registry().push_back(plugin);
  return {};
}

std::vector<const depute_plugin*> registered_plugins() {
  const std::lock_guard lock(process_mutex());
  return registry();
}

Status open_plugin(const char* path, const depute_plugin*& plugin, Message& message) {
  const os::Library library(path);
  void* entry = library.find("depute_plugin_entry");
  if (!entry) {
    const char* why = library.is_loaded() ? "it does not use DEPUTE_PLUGIN from backend.h"
                                          : library.error().c_str();
    return message.fail(DEPUTE_UNAVAILABLE, {"cannot load the plugin ", path, ": ", why});
  }
  plugin = reinterpret_cast<const depute_plugin* (*)()>(entry)();
  const Status status = check(plugin, message);
  if (!status.ok()) message.prepend({path, ": "});
  return status;
}

}  // namespace depute
