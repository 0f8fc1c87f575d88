// Executor: a loaded program, with its methods, their shared state, and the backends that they use.
#pragma once

#include "runtime/executor/method.hpp"

namespace depute {

class Executor {
 public:
  // `plugins` and `options` are read during `load`, and again after any `abandon_run`.
  Executor(Platform& platform, Span<const depute_plugin* const> plugins,
           Span<const depute_option> options)
      : ctx_(platform), plugins_(ctx_, program_, plugins, options) {}
  ~Executor() { unload_methods(); }

  // Prepares every method. A file may hold alternatives, which are the same model lowered for
  // different backends; this loads the first that can run here.
  Status load(depute_bytes file, depute_bytes weights, Verify verify);

  Context& context() { return ctx_; }
  const Program& program() const { return program_; }
  size_t alternative() const { return alternative_; }
  // Why each alternative before the loaded one cannot run here.
  Span<const char*> skipped() const { return skipped_.first(alternative_); }
  Plugins& plugins() { return plugins_; }
  Span<Method> methods() const { return methods_; }
  // The mutable buffers, other than those that a backend holds.
  Arena state() const { return state_; }
  Method* find(std::string_view name) const;
  // Appends an error that says that no method is called `name`, and lists the methods.
  void explain_missing(std::string_view name, Message& message) const;

  // `outputs` matters only if some are device tensors, and may otherwise be empty.
  Status run(Method& method, Arguments inputs, Arguments outputs = {});
  Status reset();
  // Call this in a child process that was forked while another thread was in `run`. That thread may
  // have been anywhere inside a backend, so the backends' state is leaked, and the next run
  // recreates it.
  void abandon_run();

 private:
  // Calls `work`, and checks before and after that the mapped model files are unchanged.
  template <class Work>
  Status reading_files(const Work& work);
  Status copy_mapped_outputs(Method& method);
  Status restart_backends();
  Status check_backends();
  Status load_methods();
  void unload_methods();

  Context ctx_;
  Program program_;
  Plugins plugins_;
  Span<Method> methods_;
  Arena state_;
  size_t alternative_ = 0;
  Span<const char*> skipped_;
  bool abandoned_ = false;
};

}  // namespace depute
