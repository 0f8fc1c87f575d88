// Locks that a forked child can take, though the threads that held them are not in it.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "runtime/executor/executor.hpp"

namespace depute {

// For the process's own tables. A fork waits for it, so hold it briefly and call nothing else.
std::mutex& process_mutex();

// Records that this process uses the plugin. Returns false if it was forked from one that had.
bool claim_for_this_process(const char* plugin_name);

// Makes the runs of one module take turns. A fork does not wait for it, as a run may be long.
class RunMutex {
 public:
  RunMutex() = default;
  RunMutex(const RunMutex&) = delete;
  ~RunMutex();

  // From now on, a child that is forked during another thread's run abandons that run.
  void guard(Executor& executor);

  void lock() {
    mutex_.lock();
    own();
  }
  bool try_lock() { return mutex_.try_lock() && (own(), true); }
  bool try_lock_for(std::chrono::milliseconds time) {
    // By the system's clock, because ThreadSanitizer does not know the call behind the steady one.
    return mutex_.try_lock_until(std::chrono::system_clock::now() + time) && (own(), true);
  }
  void unlock() {
    owner_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }
  bool is_mine() const {
    return owner_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

 private:
  friend struct Process;
  void own() { owner_.store(std::this_thread::get_id(), std::memory_order_relaxed); }

  std::timed_mutex mutex_;
  std::atomic<std::thread::id> owner_{};
  Executor* executor_ = nullptr;
};

}  // namespace depute
