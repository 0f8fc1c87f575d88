// Delegate: an instruction that runs one partition of the model on a backend.
#pragma once

#include "runtime/executor/plugins.hpp"
#include "runtime/loader/value_table.hpp"

namespace depute {

class Delegate {
 public:
  Status init(Context& ctx, const Program& program, Plugins& plugins, flat::Table table,
              const char* method, Values args);
  // `buffers` is null, or holds each argument's device buffer handle (null for host memory).
  Status execute(Context& ctx, Plugins& plugins, void* const* buffers);
  Status reset(Plugins& plugins);
  void destroy(Plugins& plugins);
  void abandon() { session_ = nullptr; }
  const BackendSession& session() const { return *session_; }
  flat::Table table() const { return table_; }
  size_t input_count() const { return input_count_; }

 private:
  // A copy of an argument, in the dim order that the backend was compiled for.
  struct Reordered {
    const Value* original;
    Value value;
    StoredTensor tensor;
    int64_t sizes[kMaxRank];
  };

  Status reorder_arguments(Context& ctx, Values args);
  void copy_inputs();
  Status copy_outputs(Context& ctx);

  const BackendSession* session_;  // null until `init` succeeds
  void* handle_;
  flat::Table table_;
  Span<Value*> args_;
  Span<Reordered*> reordered_;
  size_t input_count_;
};

}  // namespace depute
