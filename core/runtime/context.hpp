// Context: what a kernel is given besides its arguments, namely error reporting, memory, threads
// and random numbers. Each loaded model has one Context.
#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/platform.hpp"
#include "runtime/status.hpp"

namespace depute {

// Limits on the resources that a model file may demand, with their defaults. The C API's
// `depute_limits` documents each field.
struct Limits {
  uint64_t memory = uint64_t{64} << 30, rank = kMaxRank, nesting = 64, methods = 4096,
           inputs = 4096, items = 10'000'000, iterations = 100'000'000;
};

class Context {
 public:
  explicit Context(Platform& platform) : platform_(platform) {}
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  Platform& platform() const { return platform_; }
  Message& message() { return message_; }

  // These record an error and return its status. A message should say what was given and what was
  // needed; the executor adds the operator's name and the model's source line.
  Status fail(depute_status code, MessageParts why) { return message_.fail(code, why); }
  template <class... P>
  Status invalid(const P&... why) {
    return fail(DEPUTE_INVALID_ARGUMENT, {MessagePart(why)...});
  }
  template <class... P>
  Status unsupported(const P&... why) {
    return fail(DEPUTE_UNSUPPORTED, {MessagePart(why)...});
  }
  template <class... P>
  Status damaged(const P&... why) {
    return fail(DEPUTE_INVALID_FILE, {MessagePart(why)...});
  }

  // Fails because the file demands `amount` of `what`, which is more than the limit `name` allows.
  Status over_limit(const char* name, uint64_t limit, uint64_t amount, const char* what);
  // Fails if `bytes` alone exceeds the memory limit.
  Status check_memory(uint64_t bytes);

  // Sets the sizes of `out` for this run. A kernel must call this before writing to `out`, because
  // it is also the check that `out` can hold the result.
  Status resize(Tensor& out, Sizes sizes);

  // Allocates uninitialized memory, aligned to 64 bytes. It is valid until the current kernel or
  // backend call ends, and is then reused. Do not call this inside `parallel_for`: allocate for
  // every thread beforehand.
  template <class T>
  Status scratch(size_t count, T*& memory) {
    void* bytes = nullptr;
    DEPUTE_TRY(scratch_bytes(count, sizeof(T), bytes));
    memory = static_cast<T*>(bytes);
    return {};
  }
  void rewind_scratch();

  // Allocates zeroed memory that is valid for as long as the context.
  template <class T>
  Status allocate(size_t count, Span<T>& memory) {
    void* bytes = nullptr;
    DEPUTE_TRY(allocate_bytes(count, sizeof(T), alignof(T), bytes));
    memory = {static_cast<T*>(bytes), count};
    return {};
  }
  // Like `allocate`, but aligned to 64 bytes and followed by DEPUTE_OVERREAD readable bytes.
  Status allocate_data(size_t size, void*& memory);

  // A bump allocator over a linked list of blocks. Allocations come from the newest block.
  struct Pool {
    void* newest = nullptr;
    size_t used = 0, size = 0, total = 0;
  };
  // `free_since` frees whatever `allocate` and `allocate_data` have returned since `mark`.
  Pool mark() const { return persistent_; }
  void free_since(const Pool& mark);

  // Returns zeroed, aligned memory, or null. It counts toward the memory limit until released.
  void* backend_allocate(size_t size);
  void backend_release(void* memory);

  size_t threads() const { return platform_.threads(); }

  // Calls body(begin, end, thread) on chunks of [0, count). Every chunk but the last has at least
  // `grain` items, and `thread` is below `threads()`. The body cannot fail, so check beforehand.
  template <class Body>
  void parallel_for(int64_t count, int64_t grain, const Body& body) {
    if (count <= 0) return;
    const int64_t max_chunks = threads() == 1 ? 1 : threads() * kChunksPerThread;
    const int64_t chunk = std::max<int64_t>({grain, (count + max_chunks - 1) / max_chunks, 1});
    if (chunk >= count) return body(int64_t{0}, count, size_t{0});
    struct Loop {
      const Body& body;
      int64_t count, chunk;
    } loop{body, count, chunk};
    const depute_task task = [](void* closure, size_t index, size_t thread) {
      const Loop& l = *static_cast<Loop*>(closure);
      const int64_t begin = index * l.chunk;
      l.body(begin, std::min(begin + l.chunk, l.count), thread);
    };
    platform_.parallel_for((count + chunk - 1) / chunk, task, &loop);
  }

  // Whether the run should stop. Only the thread that runs the module may call this.
  bool stopping() {
    if (!cancelled && platform_.interrupted()) cancelled = true;
    return cancelled;
  }

  // Forgets all memory without freeing it. A forked child needs this, since the fork may have
  // caught another thread in the middle of an allocation.
  void abandon() {
    persistent_ = {nullptr, 0, 0, persistent_.total}, scratch_ = {}, backend_bytes_ = 0;
  }

  uint64_t random_bits();
  void seed(uint64_t seed) { random_state_ = seed; }

  // Any thread may set this flag. A run clears it first, and reads it after each instruction.
  std::atomic<bool> cancelled{false};
  Limits limits;

 private:
  static constexpr int64_t kChunksPerThread = 8;

  Status allocate_from(Pool& pool, size_t count, size_t item, size_t alignment, size_t min_block,
                       void*& memory);
  void release(Pool& pool, const Pool& kept);
  uint64_t held() const { return uint64_t{persistent_.total} + scratch_.total + backend_bytes_; }
  Status scratch_bytes(size_t count, size_t item, void*& memory);
  Status allocate_bytes(size_t count, size_t item, size_t alignment, void*& memory);

  Platform& platform_;
  Pool persistent_, scratch_;
  size_t scratch_wanted_ = 0, backend_bytes_ = 0;
  uint64_t random_state_ = 0;
  Message message_;
};

// A `parallel_for` for long work, which stops early once the run is cancelled. Its results may then
// be incomplete, so they must be plain data, never indices that the kernel goes on to use.
template <class Body>
void cancellable_for(Context& ctx, int64_t count, int64_t grain, const Body& body) {
  ctx.parallel_for(count, grain, [&](int64_t begin, int64_t end, size_t thread) {
    for (; begin < end && !ctx.cancelled; begin += grain) {
      body(begin, std::min(begin + grain, end), thread);
      if (thread == 0 && begin + grain < count) ctx.stopping();
    }
  });
}

// Unless `condition` holds, fails the kernel with a message made of the remaining arguments.
#define DEPUTE_CHECK(context, condition, ...)                \
  do {                                                       \
    if (!(condition)) return (context).invalid(__VA_ARGS__); \
  } while (0)

}  // namespace depute
