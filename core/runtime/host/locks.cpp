#include "runtime/host/locks.hpp"

#include <pthread.h>

#include <set>

namespace depute {

struct Process {
  std::mutex mutex;
  std::set<RunMutex*> guards;

  // Never freed, as a static module may outlive it.
  static Process& get() {
    static Process* const process = new Process;
    [[maybe_unused]] static const int registered =
        pthread_atfork([] { process->mutex.lock(); }, [] { process->mutex.unlock(); },
                       [] { process->start_child(); });
    return *process;
  }

  void start_child() {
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
