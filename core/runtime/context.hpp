// What a kernel is given besides its arguments: failure reporting, memory and threads.
#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/limits.hpp"
#include "runtime/platform.hpp"
#include "runtime/status.hpp"

namespace depute {

class Context {
 public:
  explicit Context(Platform& platform) : platform_(platform) {}
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  Platform& platform() const { return platform_; }
  Message& message() { return message_; }

  // Say what came and what was needed. The executor adds the op and the user's source line.
  Status fail(depute_status code, Pieces why);
  template <class... P>
  Status invalid(const P&... why) {
    return fail(DEPUTE_INVALID_ARGUMENT, {Piece(why)...});
  }
  template <class... P>
  Status unsupported(const P&... why) {
    return fail(DEPUTE_UNSUPPORTED, {Piece(why)...});
  }
  template <class... P>
  Status damaged(const P&... why) {
    return fail(DEPUTE_INVALID_FILE, {Piece(why)...});
  }

  // Refuses a file that asks for `amount` of `what`, which is more than the limit `name` allows.
  Status beyond(const char* name, uint64_t limit, uint64_t amount, const char* what);
  // Refuses `bytes` if they alone are past the limit on memory.
  Status check_memory(uint64_t bytes);

  // Gives `out` its sizes for this run. Call it before writing: it is also the check that `out`
  // can hold the result.
  Status resize(Tensor& out, Sizes sizes);

  // Uninitialized memory, aligned to 64 bytes, that lasts until the instruction ends. It grows
  // during the first runs and is then reused. Not for use inside `parallel_for`: take
  // `threads()` shares beforehand.
  template <class T>
  Status scratch(size_t count, T*& memory) {
    void* bytes = nullptr;
    DEPUTE_TRY(scratch_bytes(count, sizeof(T), bytes));
    memory = static_cast<T*>(bytes);
    return {};
  }
  void rewind_scratch();

  // Zeroed memory that lasts as long as the context.
  template <class T>
  Status allocate(size_t count, Span<T>& memory) {
    void* bytes = nullptr;
    DEPUTE_TRY(allocate_bytes(count, sizeof(T), alignof(T), bytes));
    memory = {static_cast<T*>(bytes), count};
    return {};
  }
  // The same, aligned to 64 bytes and followed by DEPUTE_OVERREAD readable ones.
  Status allocate_data(size_t size, void*& memory);

  // Zeroed, aligned memory for a backend, or null. It counts toward the limit until it comes back.
  void* lend(size_t size);
  void take_back(void* memory);

  size_t threads() const { return platform_.threads(); }

  // Calls body(begin, end, thread) on pieces of [0, count), none shorter than `grain` but the
  // last. `thread` is below `threads()`. The body cannot fail: check beforehand.
  template <class Body>
  void parallel_for(int64_t count, int64_t grain, const Body& body) {
    if (count <= 0) return;
    const int64_t most = threads() == 1 ? 1 : threads() * kPiecesPerThread;
    const int64_t step = std::max<int64_t>({grain, (count + most - 1) / most, 1});
    if (step >= count) return body(int64_t{0}, count, size_t{0});
    struct Loop {
      const Body& body;
      int64_t count, step;
    } loop{body, count, step};
    const depute_task task = [](void* closure, size_t index, size_t thread) {
      const Loop& l = *static_cast<Loop*>(closure);
      const int64_t begin = index * l.step;
      l.body(begin, std::min(begin + l.step, l.count), thread);
    };
    platform_.parallel_for((count + step - 1) / step, task, &loop);
  }

  // Whether the run should stop. Only the thread that runs the module may ask.
  bool stopping() {
    if (!cancelled && platform_.interrupted()) cancelled = true;
    return cancelled;
  }

  // Forgets all memory without freeing it, as a thread that was taking some has gone.
  void abandon() { lasting_ = {nullptr, 0, 0, lasting_.total}, scratch_ = {}, lent_ = 0; }

  // The module's stream of random bits, which restarts at `seed`.
  uint64_t random_bits();
  void seed(uint64_t seed) { random_state_ = seed; }

  // Any thread may set it. A run clears it as it starts, and reads it after each instruction.
  std::atomic<bool> cancelled{false};
  Limits limits;

 private:
  static constexpr int64_t kPiecesPerThread = 8;

  // A chain of blocks, handed out from the newest.
  struct Pool {
    void* newest = nullptr;
    size_t used = 0, size = 0, total = 0;
  };
  Status take(Pool& pool, size_t count, size_t item, size_t alignment, size_t least, void*& memory);
  void release(Pool& pool);
  uint64_t held() const { return uint64_t{lasting_.total} + scratch_.total + lent_; }
  Status scratch_bytes(size_t count, size_t item, void*& memory);
  Status allocate_bytes(size_t count, size_t item, size_t alignment, void*& memory);

  Platform& platform_;
  Pool lasting_, scratch_;
  size_t scratch_wanted_ = 0, lent_ = 0;
  uint64_t random_state_ = 0;
  Message message_;
};

// Fails the kernel with the message made of the remaining arguments, unless `condition` holds.
#define DEPUTE_CHECK(context, condition, ...)                \
  do {                                                       \
    if (!(condition)) return (context).invalid(__VA_ARGS__); \
  } while (0)

}  // namespace depute
