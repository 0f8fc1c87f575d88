#include "runtime/executor/plugins.hpp"

#include "runtime/executor/options.hpp"

namespace depute {

Span<const depute_backend* const> backends_of(const depute_plugin* plugin) {
  return {plugin->backends, plugin->backend_count};
}

Span<const depute_kernel* const> kernels_of(const depute_plugin* plugin) {
  if (!DEPUTE_HAS(plugin, kernel_count)) return {};
  return {plugin->kernels, plugin->kernel_count};
}

Span<const depute_option_info> options_of(const depute_plugin* plugin) {
  if (!DEPUTE_HAS(plugin, option_count)) return {};
  return {plugin->options, plugin->option_count};
}

Status check_plugin(Context& ctx, const depute_plugin* plugin) {
  // The fields up to `name` have the same offsets in every version of the ABI.
  if (!plugin || !DEPUTE_HAS(plugin, name) || !plugin->name) {
    return ctx.fail(DEPUTE_UNAVAILABLE, {"the plugin has no struct_size or no name"});
  }
  if (plugin->abi_major != DEPUTE_ABI_MAJOR) {
    return ctx.fail(DEPUTE_UNAVAILABLE,
                    {"the plugin \"", plugin->name, "\" was built for version ", plugin->abi_major,
                     " of the ABI, and this runtime has version ", DEPUTE_ABI_MAJOR,
                     "; install a matching release, or rebuild it with this backend.h"});
  }
  bool complete = DEPUTE_HAS(plugin, backend_count);
  if (complete) {
    for (const depute_backend* b : backends_of(plugin)) {
      complete &= b && DEPUTE_HAS(b, destroy) && b->id && b->init && b->execute && b->destroy;
      const auto* m = kBareMetal || !b ? nullptr : DEPUTE_OPTIONAL(b, memory);
      complete &=
          !m || (DEPUTE_HAS(m, download) && m->allocate && m->release && m->upload && m->download);
    }
    for (const depute_kernel* k : kernels_of(plugin)) {
      complete &= k && DEPUTE_HAS(k, run) && k->name && k->run;
    }
  }
  if (complete) return {};
  return ctx.fail(
      DEPUTE_UNAVAILABLE,
      {"the plugin \"", plugin->name, "\" lacks a required field: a backend needs ",
       "struct_size, id, init, execute and destroy; a kernel struct_size, name and run"});
}

Plugins::Plugins(Context& ctx, const Program& program, Span<const depute_plugin* const> plugins,
                 Span<const depute_option> options)
    : depute_host{}, ctx_(ctx), program_(program), plugins_(plugins), options_(options) {
  using Host = const depute_host*;
  struct_size = sizeof(depute_host);
  abi_major = DEPUTE_ABI_MAJOR;
  abi_minor = DEPUTE_ABI_MINOR;
  threads = ctx.threads();
  fail = [](Host h, depute_status status, const char* message) {
    return of(h)
        .ctx_.fail(status == DEPUTE_OK ? depute_status{DEPUTE_BACKEND_FAILED} : status, {message})
        .code;
  };
  log = [](Host h, depute_log_level level, const char* message) {
    of(h).ctx_.platform().log(level, message);
  };
  allocate = [](Host h, size_t size) { return of(h).ctx_.backend_allocate(size); };
  release = [](Host h, void* memory) { of(h).ctx_.backend_release(memory); };
  scratch = [](Host h, size_t size) -> void* {
    char* memory = nullptr;
    return of(h).ctx_.scratch(size, memory).ok() ? memory : nullptr;
  };
  parallel_for = [](Host h, size_t count, depute_task task, void* closure) {
    of(h).ctx_.platform().parallel_for(count, task, closure);
  };
  named_data = [](Host h, const char* key, depute_bytes* found) {
    const Status status = of(h).program_.named_data(of(h).ctx_, key, *found);
    return status.ok() ? of(h).program_.allow_overread(of(h).ctx_, *found).code : status.code;
  };
  discard = [](Host h, depute_bytes data) { of(h).ctx_.platform().discard(data); };
  resize = [](Host h, depute_tensor* output, const int64_t* sizes, int32_t rank) {
    const Sizes wanted(sizes, std::clamp<int32_t>(rank, 0, kMaxRank + 1));
    return of(h).ctx_.resize(*static_cast<Tensor*>(output), wanted).code;
  };
  profiling = [](Host h) -> int { return of(h).ctx_.platform().profiling(); };
  now_ns = [](Host h) { return of(h).ctx_.platform().now_ns(); };
  event = [](Host h, const depute_event* event) { of(h).ctx_.platform().event(*event); };
  cancelled = [](Host h) -> int { return of(h).ctx_.stopping(); };
  watching = [](Host h) -> int { return of(h).ctx_.platform().watching(); };
  value = [](Host h, int64_t handle, const depute_tensor* shown) {
    if (handle >= 0) of(h).ctx_.platform().value(handle, *shown);
  };
  cache_folder = [](Host h, const char* plugin) {
    return of(h).ctx_.platform().cache_folder(plugin);
  };
}

const depute_kernel* Plugins::kernel(std::string_view name) const {
  for (const depute_plugin* plugin : plugins_) {
    for (const depute_kernel* kernel : kernels_of(plugin)) {
      if (name == kernel->name) return kernel;
    }
  }
  return nullptr;
}

Status Plugins::name_backend(const BackendSession& session, Status status) {
  if (status.ok()) return status;
  ctx_.message().prepend({"the backend \"", session.plugin->name, "\": "});
  ctx_.message().from_backend = true;
  return status;
}

bool Plugins::is_lost_to_fork(const BackendSession& session) const {
  const depute_backend* backend = session.backend;
  return DEPUTE_HAS(backend, flags) && (backend->flags & DEPUTE_BACKEND_FORK_UNSAFE) &&
         !ctx_.platform().claim_plugin(session.plugin->name);
}

Status Plugins::check_fork(const BackendSession& session) {
  if (!is_lost_to_fork(session)) return {};
  return name_backend(
      session,
      ctx_.fail(DEPUTE_UNAVAILABLE, {"it does not survive a fork, and this process was forked from "
                                     "one that had already used it, perhaps only to export. Start "
                                     "the process with \"spawn\", or fork before the first use"}));
}

Status Plugins::available(std::string_view id, BackendSession& found) {
  for (const depute_plugin* plugin : plugins_) {
    for (const depute_backend* backend : backends_of(plugin)) {
      if (id != backend->id) continue;
      found = {plugin, backend, backend->user_data, false, nullptr};
      DEPUTE_TRY(check_fork(found));
      const auto is_available = DEPUTE_OPTIONAL(backend, is_available);
      if (!is_available || call([&] { return is_available(this, backend->user_data); }).ok()) {
        return {};
      }
      ctx_.message().prepend({"it cannot run here: "});
      return name_backend(found, {DEPUTE_UNAVAILABLE});
    }
  }
  return ctx_.fail(DEPUTE_UNAVAILABLE,
                   {"the file needs the backend \"", id, "\", and no loaded plugin provides it. ",
                    "Load its plugin first, or export the model without that backend"});
}

Status Plugins::session(std::string_view id, const BackendSession*& found) {
  for (found = sessions_; found; found = found->next) {
    if (id == found->backend->id) return {};
  }
  Span<BackendSession> memory;
  DEPUTE_TRY(ctx_.allocate(1, memory));
  BackendSession& session = memory[0];
  DEPUTE_TRY(available(id, session));

  depute_option* backend_options;
  size_t count = 0;
  DEPUTE_TRY(ctx_.scratch(options_.size(), backend_options));
  for (const depute_option& option : options_) {
    if (std::string_view(option.backend) != session.plugin->name) continue;
    DEPUTE_TRY(name_backend(session, check_option(ctx_, option, options_of(session.plugin))));
    backend_options[count++] = option;
  }
  if (const auto open = DEPUTE_OPTIONAL(session.backend, open)) {
    const depute_open_args args{sizeof(args), this, session.backend->user_data, backend_options,
                                count};
    DEPUTE_TRY(name_backend(session, call([&] { return open(&args, &session.state); })));
    session.open = true;
  } else if (count) {
    return name_backend(session,
                        ctx_.invalid("it has no options, but got ", backend_options[0].key));
  }
  session.next = sessions_;
  found = sessions_ = &session;
  return {};
}

// After a fork, `destroy` could wait forever for a thread that is gone, so leak the state instead.
void Plugins::destroy(const BackendSession& session, void* handle) {
  if (!is_lost_to_fork(session)) session.backend->destroy(handle);
}

void Plugins::close() {
  for (; sessions_; sessions_ = sessions_->next) {
    const auto close = DEPUTE_OPTIONAL(sessions_->backend, close);
    if (close && sessions_->open && !is_lost_to_fork(*sessions_)) close(sessions_->state);
  }
}

}  // namespace depute
