#include <dlfcn.h>

#include "runtime/host/host_module.hpp"

namespace depute {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const depute_plugin*> plugins;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

Status check(const depute_plugin* plugin, Message& message) {
  HostPlatform platform;
  Context ctx(platform);
  const Status status = check_plugin(ctx, plugin);
  message = ctx.message();
  return status;
}

}  // namespace

Status register_plugin(const depute_plugin* plugin, Message& message) {
  DEPUTE_TRY(check(plugin, message));
  const std::lock_guard lock(registry().mutex);
  for (const depute_plugin*& known : registry().plugins) {
    if (std::string_view(known->name) != plugin->name) continue;
    known = plugin;
    return {};
  }
  registry().plugins.push_back(plugin);
  return {};
}

std::vector<const depute_plugin*> registered_plugins() {
  const std::lock_guard lock(registry().mutex);
  return registry().plugins;
}

Status open_plugin(const char* path, const depute_plugin*& plugin, Message& message) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "depute_plugin_entry") : nullptr;
  if (!entry) {
    message.clear();
    message.append({"cannot load the plugin ", path, ": ",
                    library ? "it does not use DEPUTE_PLUGIN from backend.h" : dlerror()});
    return {DEPUTE_UNAVAILABLE};
  }
  plugin = reinterpret_cast<const depute_plugin* (*)()>(entry)();
  const Status status = check(plugin, message);
  if (!status.ok()) message.prepend({path, ": "});
  return status;
}

}  // namespace depute
