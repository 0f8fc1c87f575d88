#include "runtime/host/locks.hpp"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <string>

#include "runtime/host/os.hpp"

namespace depute {

namespace {

// The exit handlers of a vendor's SDK wait for threads and locks that a forked child lacks, and so
// hang or crash. Handlers cannot be removed, but the latest runs first, so add one that ends the
// process. This needs glibc's on_exit, which alone passes the exit status to a handler.
void skip_inherited_exit_handlers() {
#ifdef __GLIBC__
  on_exit(
      [](int status, void*) {
        std::fflush(nullptr);
        std::_Exit(status);
      },
      nullptr);
#endif
}

}  // namespace

struct Process {
  std::mutex mutex;
  std::set<RunMutex*> run_mutexes;
  // For each fork-unsafe plugin in use, whether this process started it, rather than a parent.
  std::map<std::string, bool, std::less<>> owns_plugin;

  // The instance is never freed, since a module with static storage could outlive it.
  static Process& get() {
    static Process* const process = [] {
      os::on_fork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                  [] { get().start_child(); });
      return new Process;
    }();
    return *process;
  }

  void start_child() {
    for (auto& [name, owns] : owns_plugin) owns = false;
    if (!owns_plugin.empty()) skip_inherited_exit_handlers();
    for (RunMutex* run_mutex : run_mutexes) {
      if (run_mutex->is_held_by_this_thread()) continue;
      if (!run_mutex->mutex_.try_lock()) run_mutex->executor_->abandon_run();
      new (&run_mutex->mutex_) std::timed_mutex;
      run_mutex->owner_ = std::thread::id();
    }
    mutex.unlock();
  }
};

// Construct the instance when the library loads. If that were left until first use, a child forked
// during the construction would wait forever for it to finish.
[[maybe_unused]] static const Process& made_at_load = Process::get();

std::mutex& process_mutex() { return Process::get().mutex; }

bool claim_for_this_process(const char* plugin_name) {
  const std::lock_guard lock(process_mutex());
  auto& owns = Process::get().owns_plugin;
  const auto found = owns.find(plugin_name);
  return (found != owns.end() ? found : owns.emplace(plugin_name, true).first)->second;
}

void RunMutex::watch_forks(Executor& executor) {
  const std::lock_guard lock(process_mutex());
  Process::get().run_mutexes.insert(this);
  executor_ = &executor;
}

RunMutex::~RunMutex() {
  const std::lock_guard lock(process_mutex());
  Process::get().run_mutexes.erase(this);
}

}  // namespace depute
