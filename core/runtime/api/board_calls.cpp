// The part of the C API that differs on bare metal: a module is built in the caller's memory.
#include <new>

#include "runtime/api/api.hpp"

namespace depute {
namespace {

constexpr size_t kMaxPlugins = 8;
const depute_plugin* plugins[kMaxPlugins];
size_t plugin_count;

Status register_plugin(const depute_plugin* plugin) {
  BoardPlatform no_memory({}, 0);
  Context ctx(no_memory);
  if (const Status status = check_plugin(ctx, plugin); !status.ok()) {
    last_error = ctx.message();
    return status;
  }
  size_t slot = 0;
  while (slot < plugin_count && std::string_view(plugins[slot]->name) != plugin->name) ++slot;
  if (slot == kMaxPlugins) return refuse({"at most ", kMaxPlugins, " plugins can be registered"});
  plugins[slot] = plugin;
  plugin_count = std::max(plugin_count, slot + 1);
  return {};
}

Status out_of_memory(const depute_load_options& options) {
  last_error.append({"the options' memory, ", options.memory_size, " bytes, is too small. Give ",
                     "plenty once, and ask depute_memory_used"});
  return {DEPUTE_OUT_OF_MEMORY};
}

Status load(depute_bytes file, const depute_load_options* given, depute_module** result) {
  depute_load_options options;
  DEPUTE_TRY(read_options(given, result, options));
  if (!options.memory) return refuse({"there is no heap here; set the options' memory"});
  if (options.weights_path || options.threads > 1) {
    return refuse({"there are no files or threads here; set neither weights_path nor threads"});
  }
  if (reinterpret_cast<uintptr_t>(file.data) % 16 ||
      reinterpret_cast<uintptr_t>(options.weights.data) % 16) {
    return refuse({"the file's bytes must be aligned to 16"});
  }
  Limits limits;
  DEPUTE_TRY(read_limits(options.limits, limits));
  last_error.clear();
  const size_t start = -reinterpret_cast<uintptr_t>(options.memory) % alignof(depute_module);
  const size_t taken = start + sizeof(depute_module);
  if (options.memory_size < taken) return out_of_memory(options);

  auto* module = new (static_cast<char*>(options.memory) + start)
      depute_module{{options, taken}, std::nullopt};
  module->executor.emplace(module->platform,
                           Span<const depute_plugin* const>(plugins, plugin_count),
                           Span<const depute_option>(options.options, options.option_count));
  module->executor->context().limits = limits;
  const Status status = module->executor->load(file, options.weights, verify_of(options));
  if (status.ok()) {
    *result = module;
    return {};
  }
  last_error = module->executor->context().message();
  depute_free(module);
  if (status.code != DEPUTE_OUT_OF_MEMORY) return status;
  last_error.append({": "});
  return out_of_memory(options);
}

}  // namespace
}  // namespace depute

using namespace depute;

depute_status depute_register_plugin(const depute_plugin* plugin) {
  return register_plugin(plugin).code;
}

depute_status depute_load_bytes(const void* data, size_t size, const depute_load_options* options,
                                depute_module** module) {
  return load({data, size}, options, module).code;
}

void depute_free(depute_module* module) {
  if (module) module->~depute_module();
}

// The same module may need more padding in memory at another address, so allow for the most.
size_t depute_memory_used(const depute_module* module) {
  return module->platform.peak() + BoardPlatform::kAlignment;
}

void depute_listen(depute_module* module, void (*listener)(void*, const depute_event*),
                   void* user_data) {
  module->platform.listener = listener;
  module->platform.listener_data = user_data;
}
