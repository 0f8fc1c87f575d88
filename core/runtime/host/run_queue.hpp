// RunQueue: executes one module's asynchronous runs one at a time, in the order they were started.
#pragma once

#include <future>
#include <utility>

#include "runtime/host/locks.hpp"
#include "runtime/host/os.hpp"

namespace depute {

class RunQueue {
 public:
  // A forked child lacks the thread that would finish a run, so a run records its process.
  struct Run {
    std::shared_future<void> done;
    int64_t process = 0;

    bool is_ours() const { return process == os::process_id(); }
    void wait() const {
      if (done.valid() && is_ours()) done.wait();
    }
  };

  // Calls `work` on a new thread, once the earlier work is done.
  template <class Work>
  Run start(Work work) {
    std::promise<void> promise;
    const Run run{promise.get_future().share(), os::process_id()};
    const Run previous = [&] {
      const std::lock_guard lock(process_mutex());
      return std::exchange(last_, run);
    }();
    is_used_ = true;
    std::thread([previous, work = std::move(work), promise = std::move(promise)]() mutable {
      previous.wait();
      work();
      promise.set_value();
    }).detach();
    return run;
  }

  void wait() const {
    if (!is_used_) return;
    std::unique_lock lock(process_mutex());
    const Run last = last_;
    lock.unlock();
    last.wait();
  }

 private:
  Run last_;
  std::atomic<bool> is_used_{false};
};

}  // namespace depute
