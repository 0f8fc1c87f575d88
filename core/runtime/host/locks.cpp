#include "runtime/host/locks.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <string>

namespace depute {

namespace {

// A vendor's exit handlers wait for threads and locks that a forked child does not have, and hang
// or crash there. Handlers cannot be removed, but the latest runs first, and this one ends the
// process. Only glibc tells a handler the exit status.
void skip_inherited_exit_handlers() {
#ifdef __GLIBC__
  on_exit(
      [](int status, void*) {
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
#endif
}

}  // namespace

struct Process {
  std::mutex mutex;
  std::set<RunMutex*> guards;
  // For each plugin that has been claimed, whether this process did so and not an ancestor.
  std::map<std::string, bool, std::less<>> owns_plugin;

  // Never freed, as a static module may outlive it.
  static Process& get() {
    static Process* const process = new Process;
    [[maybe_unused]] static const int registered =
        pthread_atfork([] { process->mutex.lock(); }, [] { process->mutex.unlock(); },
                       [] { process->start_child(); });
    return *process;
  }

  void start_child() {
    for (auto& [name, owns] : owns_plugin) owns = false;
    if (!owns_plugin.empty()) skip_inherited_exit_handlers();
    for (RunMutex* guard : guards) {
      if (guard->is_mine()) continue;
      if (!guard->mutex_.try_lock()) guard->executor_->abandon_run();
      new (&guard->mutex_) std::timed_mutex;
      guard->owner_ = std::thread::id();
    }
    mutex.unlock();
  }
};

std::mutex& process_mutex() { return Process::get().mutex; }

bool claim_for_this_process(const char* plugin_name) {
  const std::lock_guard lock(process_mutex());
  auto& owns = Process::get().owns_plugin;
  const auto found = owns.find(plugin_name);
  return (found != owns.end() ? found : owns.emplace(plugin_name, true).first)->second;
}

void RunMutex::guard(Executor& executor) {
  const std::lock_guard lock(process_mutex());
  Process::get().guards.insert(this);
  executor_ = &executor;
}

RunMutex::~RunMutex() {
  const std::lock_guard lock(process_mutex());
  Process::get().guards.erase(this);
}

}  // namespace depute
