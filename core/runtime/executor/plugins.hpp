// The runtime's side of the plugin ABI, for one loaded model. It implements `depute_host`, the
// callbacks that plugins use, and keeps a session (a backend's state for this model) per backend.
#pragma once

#include "runtime/loader/program.hpp"

namespace depute {

Span<const depute_backend* const> backends_of(const depute_plugin* plugin);
Span<const depute_kernel* const> kernels_of(const depute_plugin* plugin);
// The span's data is null if the plugin does not declare its options.
Span<const depute_option_info> options_of(const depute_plugin* plugin);

// Fails unless the plugin has this runtime's ABI version and all the required fields.
Status check_plugin(Context& ctx, const depute_plugin* plugin);

struct BackendSession {
  const depute_plugin* plugin;
  const depute_backend* backend;
  void* state;
  bool open;
  BackendSession* next;
};

class Plugins : depute_host {
 public:
  // `plugins` must have passed check_plugin. Both spans must stay valid while backends are opened.
  Plugins(Context& ctx, const Program& program, Span<const depute_plugin* const> plugins,
          Span<const depute_option> options);
  ~Plugins() { close(); }

  const depute_host* host() const { return this; }
  const depute_kernel* kernel(std::string_view name) const;
  // Fails if the backend is missing or cannot run here.
  Status available(std::string_view id, BackendSession& found);
  // Finds the session of the backend `id`, and opens the backend on first use.
  Status session(std::string_view id, const BackendSession*& found);
  // The open sessions, as a linked list.
  const BackendSession* sessions() const { return sessions_; }
  void destroy(const BackendSession& session, void* handle);
  void close();
  // Fails if the backend must not be called, because its threads or its driver were started in a
  // process that this one was forked from.
  Status check_fork(const BackendSession& session);
  bool is_lost_to_fork(const BackendSession& session) const;
  // Forgets the sessions without closing them.
  void abandon() { sessions_ = nullptr; }

  // Calls a plugin's function, and makes sure that its failure has a message.
  template <class Call>
  Status call(const Call& call) {
    ctx_.message().clear();
    const Status status{call()};
    if (!status.ok() && ctx_.message().empty()) {
      ctx_.message().append({"it failed with status ", status.code, " and gave no reason"});
    }
    return status;
  }
  // If `status` is a failure, prefixes the error message with the backend's name.
  Status name_backend(const BackendSession& session, Status status);

 private:
  static Plugins& of(const depute_host* host) {
    return *static_cast<Plugins*>(const_cast<depute_host*>(host));
  }

  Context& ctx_;
  const Program& program_;
  Span<const depute_plugin* const> plugins_;
  Span<const depute_option> options_;
  BackendSession* sessions_ = nullptr;
};

// Gives an optional function of a backend, or null if the backend's struct is too old to have it.
#define DEPUTE_OPTIONAL(backend, field) (DEPUTE_HAS(backend, field) ? (backend)->field : nullptr)

}  // namespace depute
