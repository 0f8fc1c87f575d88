#include "runtime/host/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/host/os.hpp"

namespace depute {
namespace {

// How long an idle worker spins before it sleeps. This is longer than the gap between two parallel
// loops of one model run.
constexpr std::chrono::microseconds kSpinTime{500};
// After this long, a spinning thread yields its CPU core, which the thread it waits for may need.
constexpr std::chrono::microseconds kHoldTime{20};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Done>
bool spin_until(const Done& done) {
  for (const auto start = std::chrono::steady_clock::now();;) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      relax();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kSpinTime) return false;
    if (waited > kHoldTime) std::this_thread::yield();
  }
}

class Pool {
 public:
  bool try_run(size_t threads, size_t count, depute_task task, void* closure) {
    if (busy_.exchange(true)) return false;
    grow(threads - 1);
    task_ = task;
    closure_ = closure;
    count_ = count;
    threads_ = threads;
    next_ = 0;
    open_ = true;
    ++generation_;
    if (sleepers_) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    drain(0);
    // Wait only for the workers that joined the job. A worker that wakes late finds the job closed.
    open_ = false;
    while (!spin_until([&] { return inside_ == 0; })) continue;
    busy_ = false;
    return true;
  }

 private:
  void grow(size_t workers) {
    try {
      for (; workers_ < workers; ++workers_)
        os::start_worker([this, thread = workers_ + 1] { work(thread); });
    } catch (const std::system_error&) {
      // If a thread cannot be created, the existing threads share all the work.
    }
  }

  void drain(size_t thread) {
    for (size_t index; (index = next_.fetch_add(1, std::memory_order_relaxed)) < count_;) {
      task_(closure_, index, thread);
    }
  }

  void work(size_t thread) {
    for (uint64_t seen = 0;;) {
      const auto is_new = [&] { return generation_ != seen; };
      if (!spin_until(is_new)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, is_new);
        --sleepers_;
      }
      seen = generation_;
      ++inside_;
      if (open_ && thread < threads_) drain(thread);
      --inside_;
    }
  }

  // Written only while the job is closed and no worker is running its tasks.
  depute_task task_ = nullptr;
  void* closure_ = nullptr;
  size_t count_ = 0, threads_ = 0, workers_ = 0;

  alignas(64) std::atomic<size_t> next_{0};
  alignas(64) std::atomic<uint64_t> generation_{0};
  std::atomic<bool> open_{false};
  alignas(64) std::atomic<size_t> inside_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<size_t> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never freed, as its threads outlive main. A forked child has no workers, so it gets a new pool.
Pool& pool() {
  static Pool* current = [] {
    os::on_fork(nullptr, nullptr, [] { new (&pool()) Pool; });
    return new Pool;
  }();
  return *current;
}
// Construct the pool, which has no threads yet, at library load. A child that was forked while
// another thread was constructing it would wait for that thread forever.
[[maybe_unused]] const Pool& made_at_load = pool();

}  // namespace

void run_in_parallel(size_t threads, size_t count, depute_task task, void* closure) {
  if (threads > 1 && count > 1 && pool().try_run(threads, count, task, closure)) return;
  for (size_t index = 0; index < count; ++index) task(closure, index, 0);
}

}  // namespace depute
