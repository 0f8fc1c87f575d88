// The part of the C API that starts a run and waits for it.
#include "runtime/api/api.hpp"

struct depute_pending {
  depute::RunQueue::Run run;
  depute_status status;
  depute::Message error;
};

using namespace depute;

depute_status depute_start(depute_module* module, const char* name, const depute_argument* inputs,
                           size_t input_count, depute_argument* outputs, size_t output_count,
                           depute_pending** run) {
  return without_exceptions([&]() -> Status {
    if (!run) return refuse({"there is nowhere to put the run"});
    *run = nullptr;
    Method* method;
    DEPUTE_TRY(find_to_run(module, name, output_count, method));
    auto pending = std::make_unique<depute_pending>();
    const std::vector<depute_argument> given(inputs, inputs + input_count);
    const Span<depute_argument> results(outputs, output_count);
    const uint64_t started_at = module->platform.cancellations;
    pending->run = module->started.start([=, outcome = pending.get()] {
      outcome->status = without_exceptions([&] {
        const std::lock_guard lock(module->mutex);
        const Arguments arguments(given.data(), given.size());
        return deliver(module, *method,
                       module->run_started(*method, arguments, results, started_at), results);
      });
      outcome->error = last_error;
    });
    *run = pending.release();
    return {};
  });
}

int depute_is_done(const depute_pending* pending) {
  const RunQueue::Run& run = pending->run;
  return !run.is_ours() || run.done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

depute_status depute_wait(depute_pending* run) {
  if (!run) return refuse({"the run is null"}).code;
  const std::unique_ptr<depute_pending> pending(run);
  if (!pending->run.is_ours()) {
    return last_error.fail(DEPUTE_CANCELLED, {"the run was started before this process forked"})
        .code;
  }
  pending->run.wait();
  if (pending->status != DEPUTE_OK) last_error = pending->error;
  return pending->status;
}
