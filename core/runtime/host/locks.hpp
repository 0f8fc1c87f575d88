// Fork-safe locks: a forked child can take them, although the threads that held them are gone.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "runtime/executor/executor.hpp"

namespace depute {

// Protects process-wide tables. fork() waits for this mutex, so hold it only briefly, and call no
// outside code while holding it.
std::mutex& process_mutex();

// Records that this process uses the plugin. Returns false if a parent used it before the fork.
bool claim_for_this_process(const char* plugin_name);

// Serializes the runs of one module. fork does not wait for this mutex, since a run may be long.
class RunMutex {
 public:
  RunMutex() = default;
  RunMutex(const RunMutex&) = delete;
  ~RunMutex();

  // After this call, a child that is forked during another thread's run abandons that run.
  void watch_forks(Executor& executor);

  void lock() {
    mutex_.lock();
    set_owner();
  }
  bool try_lock() { return mutex_.try_lock() && (set_owner(), true); }
  bool try_lock_for(std::chrono::milliseconds time) {
    // ThreadSanitizer does not intercept the wait on the steady clock, so use the system clock.
    return mutex_.try_lock_until(std::chrono::system_clock::now() + time) && (set_owner(), true);
  }
  void unlock() {
    owner_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }
  bool is_held_by_this_thread() const {
    return owner_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

 private:
  friend struct Process;
  void set_owner() { owner_.store(std::this_thread::get_id(), std::memory_order_relaxed); }

  std::timed_mutex mutex_;
  std::atomic<std::thread::id> owner_{};
  Executor* executor_ = nullptr;
};

}  // namespace depute
