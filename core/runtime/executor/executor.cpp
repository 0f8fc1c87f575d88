#include "runtime/executor/executor.hpp"

#include <new>

#include "runtime/loader/schema.hpp"

namespace depute {
namespace {

using flat::Table;

struct PlanName {
  std::string_view method;
  size_t alternative;
};

// Splits the name of an execution plan. A file may hold several alternatives: the same model
// lowered for different backends. "forward#1" is the method "forward" of alternative 1, counting
// from 0.
PlanName name_of(Table plan) {
  const std::string_view name = plan.string(schema::plan::kName);
  const size_t mark = name.rfind(schema::kAlternativeMark);
  if (mark == name.npos || mark + 1 == name.size() || name.size() - mark > 3) return {name, 0};
  size_t number = 0;
  for (size_t i = mark + 1; i < name.size(); ++i) {
    if (name[i] < '0' || name[i] > '9') return {name, 0};
    number = number * 10 + (name[i] - '0');
  }
  return {{name.data(), mark}, number};
}

Status keep(Context& ctx, std::string_view text, const char*& kept) {
  Span<char> copy;
  DEPUTE_TRY(ctx.allocate(text.size() + 1, copy));
  std::copy(text.begin(), text.end(), copy.data());
  kept = copy.data();
  return {};
}

}  // namespace

// Detects most unavailable backends early, before time is spent compiling any partition.
Status Executor::check_backends() {
  for (Table plan : program_.plans()) {
    if (name_of(plan).alternative != alternative_) continue;
    std::string_view checked;
    for (Table delegate : plan.vector<Table>(schema::plan::kDelegates)) {
      const std::string_view id = delegate.string(schema::delegate::kId);
      BackendSession session;
      if (id != checked) DEPUTE_TRY(plugins_.available(checked = id, session));
    }
  }
  return {};
}

Status Executor::load_methods() {
  DEPUTE_TRY(check_backends());
  DEPUTE_TRY(ctx_.allocate(program_.plans().size(), methods_));
  methods_ = methods_.first(0);
  for (Table plan : program_.plans()) {
    if (name_of(plan).alternative != alternative_) continue;
    const char* name;
    DEPUTE_TRY(keep(ctx_, name_of(plan).method, name));
    methods_ = {methods_.data(), methods_.size() + 1};
    Method& method = *new (&methods_.back()) Method(ctx_, plugins_, name);
    DEPUTE_TRY(method.load(program_, plan, state_));
  }
  return methods_.empty() ? ctx_.damaged("the file has no method; export it again") : Status{};
}

void Executor::unload_methods() {
  for (Method& method : methods_) method.~Method();
  methods_ = {};
  state_ = {};
  plugins_.close();
}

Status Executor::load(depute_bytes file, depute_bytes weights, Verify verify) {
  DEPUTE_TRY(program_.open(ctx_, file, weights));
  DEPUTE_TRY(program_.verify(ctx_, verify));
  size_t last = 0;
  for (Table plan : program_.plans()) last = std::max(last, name_of(plan).alternative);
  DEPUTE_TRY(ctx_.allocate(last + 1, skipped_));
  for (alternative_ = 0; alternative_ <= last; ++alternative_) {
    const Context::Pool mark = ctx_.mark();
    const Status status = load_methods();
    // If the file is damaged, report that, and not an error that the damaged data caused.
    DEPUTE_TRY(program_.check(ctx_));
    if (!kBareMetal && status.ok()) return program_.check_weights_belong(ctx_);
    if (status.code != DEPUTE_UNAVAILABLE || last == 0) return status;
    unload_methods();
    ctx_.free_since(mark);
    DEPUTE_TRY(keep(ctx_, ctx_.message().text(), skipped_[alternative_]));
  }
  const Status status =
      ctx_.fail(DEPUTE_UNAVAILABLE, {"none of the file's alternatives can run here:"});
  for (size_t i = 0; i <= last; ++i) ctx_.message().append({"\n  ", i, ": ", skipped_[i]});
  return status;
}

Method* Executor::find(std::string_view name) const {
  for (Method& method : methods_) {
    if (name == method.name()) return &method;
  }
  return nullptr;
}

void Executor::explain_missing(std::string_view name, Message& message) const {
  message.append({"there is no method \"", name, "\". Name one of these:"});
  for (const Method& method : methods_) message.append({" \"", method.name(), "\""});
}

template <class Work>
Status Executor::reading_files(const Work& work) {
  DEPUTE_TRY(ctx_.platform().check_files(false, ctx_.message()));
  Status status = !kBareMetal && abandoned_ ? restart_backends() : Status{};
  if (status.ok()) status = work();
  // A changed file takes precedence over any other error, since it is the likely cause.
  DEPUTE_TRY(ctx_.platform().check_files(true, ctx_.message()));
  return status;
}

// Copies any output that points into a memory-mapped file. The caller reads the outputs after the
// last check that the file is unchanged, so a later change would go unnoticed.
Status Executor::copy_mapped_outputs(Method& method) {
  for (const Value* output : method.outputs()) {
    if (output->kind != DEPUTE_TENSOR) continue;
    StoredTensor& tensor = stored(*output);
    depute_bytes bytes{tensor.data, tensor.nbytes()};
    if (!ctx_.platform().is_mapped(bytes)) continue;
    if (tensor.storage == StoredTensor::kConstant) {
      DEPUTE_TRY(copy_if_mapped(ctx_, bytes));
      tensor.data = const_cast<void*>(bytes.data);
    } else {
      // This output is a view of a constant. A temporary copy is enough, since the next run points
      // the view at the constant again.
      char* copy;
      DEPUTE_TRY(ctx_.scratch(bytes.size, copy));
      tensor.data = std::memcpy(copy, bytes.data, bytes.size);
    }
  }
  return {};
}

Status Executor::run(Method& method, Arguments inputs, Arguments outputs) {
  ctx_.cancelled = false;
  Status status = reading_files([&] {
    DEPUTE_TRY(method.run(inputs, outputs));
    return copy_mapped_outputs(method);
  });
  if (status.code == DEPUTE_CANCELLED) status = ctx_.fail(status.code, {"the run was cancelled"});
  if (!status.ok()) ctx_.message().prepend({method.name(), ": "});
  return status;
}

void Executor::abandon_run() {
  abandoned_ = true;
  ctx_.abandon();
  plugins_.abandon();
  for (Method& method : methods_) method.abandon_backends();
}

Status Executor::restart_backends() {
  for (Method& method : methods_) DEPUTE_TRY(method.restart_backends(program_));
  abandoned_ = false;
  return {};
}

Status Executor::reset() {
  return reading_files([&] {
    for (Method& method : methods_) method.clear_state();
    for (Method& method : methods_) DEPUTE_TRY(method.restore_state());
    return Status{};
  });
}

}  // namespace depute
