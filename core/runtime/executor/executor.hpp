// A loaded program: its methods, their shared state, and the backends that they use.
#pragma once

#include "runtime/executor/method.hpp"

namespace depute {

class Executor {
 public:
  // `plugins` and `options` are read until `load` returns, and after `abandon_run`.
  Executor(Platform& platform, Span<const depute_plugin* const> plugins,
           Span<const depute_option> options)
      : ctx_(platform), plugins_(ctx_, program_, plugins, options) {}
  ~Executor();

  // Prepares every method of the first alternative whose backends can run here.
  Status load(depute_bytes file, depute_bytes weights, Verify verify);

  Context& context() { return ctx_; }
  const Program& program() const { return program_; }
  size_t alternative() const { return alternative_; }
  Span<Method> methods() const { return methods_; }
  Method* find(std::string_view name) const;
  // Says that there is no such method, and which there are.
  void explain_missing(std::string_view name, Message& message) const;

  Status run(Method& method, Arguments inputs);
  Status reset();
  // For a forked child, which lacks the thread that was running this. That may have been anywhere
  // inside a backend, so their state is left as it is, and they start afresh when next needed.
  void abandon_run();

 private:
  // Calls `work` between two checks that the files have not changed.
  template <class Work>
  Status reading_files(const Work& work);
  Status copy_mapped_outputs(Method& method);
  Status restart_backends();
  Status choose_alternative();
  Status available(size_t alternative);

  Context ctx_;
  Program program_;
  Plugins plugins_;
  Span<Method> methods_;
  Arena state_;
  size_t alternative_ = 0;
  bool abandoned_ = false;
};

}  // namespace depute
