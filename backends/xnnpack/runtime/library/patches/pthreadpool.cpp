// Implements the part of the pthreadpool API that XNNPACK calls, on the threads of the depute
// runtime (the host). The real pthreadpool is not linked, since two pools of spinning threads would
// compete for the same cores.
#include <cpuinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "patches.hpp"

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace {

// Each thread's part of a loop is split into this many chunks, which is enough to balance threads
// that run at different speeds.
constexpr size_t kChunksPerPart = 24;
constexpr size_t kMaxParts = 32;

size_t tiles(size_t range, size_t tile) { return (range + tile - 1) / tile; }

// Sets flush-to-zero for a scope. It does nothing on Arm, where subnormal numbers are not slower.
class FlushSubnormals {
#if defined(__SSE__)
 public:
  explicit FlushSubnormals(bool on) : on_(on), saved_(on ? _mm_getcsr() : 0) {
    if (on_) _mm_setcsr(saved_ | 0x8040);
  }
  ~FlushSubnormals() {
    if (on_) _mm_setcsr(saved_);
  }

 private:
  bool on_;
  unsigned saved_;
#else
 public:
  explicit FlushSubnormals(bool) {}
#endif
};

// Calls `run(begin, end, thread)` in parallel, on chunks that together cover [0, total).
//
// Each thread starts on its own part of the range. Successive loops are split alike, so a thread
// finds its previous output in its cache. When it is done, it steals chunks from the other parts.
template <class Run>
void distribute(const depute_host* host, size_t total, Run run) {
  struct alignas(64) Part {
    std::atomic<size_t> next;
    size_t end;
  };
  Part parts[kMaxParts];
  const size_t count = std::min({host->threads, total, kMaxParts});
  const size_t chunk = tiles(total, count * kChunksPerPart);
  for (size_t i = 0; i < count; ++i) {
    parts[i].next.store(uint64_t{total} * i / count, std::memory_order_relaxed);
    parts[i].end = uint64_t{total} * (i + 1) / count;
  }
  auto work = [&](size_t thread) {
    for (size_t i = 0; i < count; ++i) {
      Part& part = parts[(thread + i) % count];
      for (size_t at; (at = part.next.fetch_add(chunk, std::memory_order_relaxed)) < part.end;) {
        run(at, std::min(at + chunk, part.end), thread);
      }
    }
  };
  const depute_task task = [](void* closure, size_t, size_t thread) {
    (*static_cast<decltype(work)*>(closure))(thread);
  };
  host->parallel_for(host, std::min(host->threads, total), task, &work);
}

// Calls `body(index, thread)` for each point of a grid.
template <size_t N, class Body>
void for_each(pthreadpool_t pool, const std::array<size_t, N>& grid, Body body) {
  size_t total = 1;
  for (size_t size : grid) total *= size;
  if (total == 0) return;
  const auto run = [&](size_t begin, size_t end, size_t thread) {
    [[maybe_unused]] const FlushSubnormals flush(pool && pool->hints.flush_subnormals);
    std::array<size_t, N> index;
    for (size_t d = N, rest = begin; d-- > 0; rest /= grid[d]) index[d] = rest % grid[d];
    for (size_t point = begin; point < end; ++point) {
      body(index, thread);
      for (size_t d = N; d-- > 0 && ++index[d] == grid[d];) index[d] = 0;
    }
  };
  if (total == 1 || pthreadpool_get_threads_count(pool) == 1 || pool->hints.serial) {
    return run(0, total, 0);
  }
  distribute(pool->host, total, run);
}

// Calls `body(index, thread, start, size)` for each point of a grid whose last dim is tiled.
template <size_t N, class Body>
void for_each_tile(pthreadpool_t pool, std::array<size_t, N> grid, size_t tile, Body body) {
  const size_t range = grid[N - 1];
  grid[N - 1] = tiles(range, tile);
  for_each(pool, grid, [&](const auto& index, size_t thread) {
    const size_t start = index[N - 1] * tile;
    body(index, thread, start, std::min(tile, range - start));
  });
}

// Calls `body(index, row, column, rows, columns)` for a grid whose last two dims are tiled.
//
// XNNPACK's order multiplies a few rows by all the weights, so weights that exceed the cache are
// reloaded for every few rows. With a `column_block` hint, all rows pass over one block at a time.
template <size_t N, class Body>
void for_each_tile(pthreadpool_t pool, std::array<size_t, N> grid, size_t height, size_t width,
                   Body body) {
  const size_t rows = grid[N - 2], columns = grid[N - 1];
  const size_t block = pool ? pool->hints.column_block : 0;
  const bool blocked = block && block < columns;
  if (blocked) width = std::min(width, block);
  const size_t row_dim = blocked ? N - 1 : N - 2, column_dim = blocked ? N - 2 : N - 1;
  grid[row_dim] = tiles(rows, height);
  grid[column_dim] = tiles(columns, width);
  for_each(pool, grid, [&](const auto& index, size_t) {
    const size_t row = index[row_dim] * height, column = index[column_dim] * width;
    body(index, row, column, std::min(height, rows - row), std::min(width, columns - column));
  });
}

// Returns the microarchitecture index of this thread's core, or `otherwise` if that exceeds `last`.
// On a hybrid chip the lookup is a system call. Threads seldom change cores, so the result is
// reused for 16 calls.
uint32_t core_type(uint32_t otherwise, uint32_t last) {
  thread_local uint32_t calls = 0, type = 0;
  if (calls++ % 16 == 0) type = cpuinfo_get_current_uarch_index_with_default(otherwise);
  return type <= last ? type : otherwise;
}

using std::array;

}  // namespace

// The "uarch" variants let XNNPACK pick code for the type of core that a thread runs on.
extern "C" {

size_t pthreadpool_get_threads_count(pthreadpool_t pool) { return pool ? pool->host->threads : 1; }

void pthreadpool_parallelize_1d(pthreadpool_t pool, pthreadpool_task_1d_t task, void* context,
                                size_t i, uint32_t) {
  for_each(pool, array{i}, [=](auto& at, size_t) { task(context, at[0]); });
}

void pthreadpool_parallelize_1d_with_thread(pthreadpool_t pool,
                                            pthreadpool_task_1d_with_thread_t task, void* context,
                                            size_t i, uint32_t) {
  for_each(pool, array{i}, [=](auto& at, size_t thread) { task(context, thread, at[0]); });
}

void pthreadpool_parallelize_2d(pthreadpool_t pool, pthreadpool_task_2d_t task, void* context,
                                size_t i, size_t j, uint32_t) {
  for_each(pool, array{i, j}, [=](auto& at, size_t) { task(context, at[0], at[1]); });
}

void pthreadpool_parallelize_2d_with_thread(pthreadpool_t pool,
                                            pthreadpool_task_2d_with_thread_t task, void* context,
                                            size_t i, size_t j, uint32_t) {
  for_each(pool, array{i, j},
           [=](auto& at, size_t thread) { task(context, thread, at[0], at[1]); });
}

void pthreadpool_parallelize_3d(pthreadpool_t pool, pthreadpool_task_3d_t task, void* context,
                                size_t i, size_t j, size_t k, uint32_t) {
  for_each(pool, array{i, j, k}, [=](auto& at, size_t) { task(context, at[0], at[1], at[2]); });
}

void pthreadpool_parallelize_4d(pthreadpool_t pool, pthreadpool_task_4d_t task, void* context,
                                size_t i, size_t j, size_t k, size_t l, uint32_t) {
  for_each(pool, array{i, j, k, l},
           [=](auto& at, size_t) { task(context, at[0], at[1], at[2], at[3]); });
}

void pthreadpool_parallelize_5d(pthreadpool_t pool, pthreadpool_task_5d_t task, void* context,
                                size_t i, size_t j, size_t k, size_t l, size_t m, uint32_t) {
  for_each(pool, array{i, j, k, l, m},
           [=](auto& at, size_t) { task(context, at[0], at[1], at[2], at[3], at[4]); });
}

void pthreadpool_parallelize_1d_tile_1d(pthreadpool_t pool, pthreadpool_task_1d_tile_1d_t task,
                                        void* context, size_t i, size_t tile, uint32_t) {
  for_each_tile(pool, array{i}, tile, [=](auto&, size_t, auto... span) { task(context, span...); });
}

void pthreadpool_parallelize_2d_tile_1d(pthreadpool_t pool, pthreadpool_task_2d_tile_1d_t task,
                                        void* context, size_t i, size_t j, size_t tile, uint32_t) {
  for_each_tile(pool, array{i, j}, tile,
                [=](auto& at, size_t, auto... span) { task(context, at[0], span...); });
}

void pthreadpool_parallelize_2d_tile_1d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_2d_tile_1d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t last,
                                                   size_t i, size_t j, size_t tile, uint32_t) {
  for_each_tile(pool, array{i, j}, tile, [=](auto& at, size_t, auto... span) {
    task(context, core_type(uarch, last), at[0], span...);
  });
}

void pthreadpool_parallelize_3d_tile_1d(pthreadpool_t pool, pthreadpool_task_3d_tile_1d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t tile,
                                        uint32_t) {
  for_each_tile(pool, array{i, j, k}, tile,
                [=](auto& at, size_t, auto... span) { task(context, at[0], at[1], span...); });
}

void pthreadpool_parallelize_3d_tile_1d_with_thread(pthreadpool_t pool,
                                                    pthreadpool_task_3d_tile_1d_with_thread_t task,
                                                    void* context, size_t i, size_t j, size_t k,
                                                    size_t tile, uint32_t) {
  for_each_tile(pool, array{i, j, k}, tile, [=](auto& at, size_t thread, auto... span) {
    task(context, thread, at[0], at[1], span...);
  });
}

void pthreadpool_parallelize_3d_tile_1d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_3d_tile_1d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t last,
                                                   size_t i, size_t j, size_t k, size_t tile,
                                                   uint32_t) {
  for_each_tile(pool, array{i, j, k}, tile, [=](auto& at, size_t, auto... span) {
    task(context, core_type(uarch, last), at[0], at[1], span...);
  });
}

void pthreadpool_parallelize_3d_tile_1d_with_uarch_with_thread(
    pthreadpool_t pool, pthreadpool_task_3d_tile_1d_with_id_with_thread_t task, void* context,
    uint32_t uarch, uint32_t last, size_t i, size_t j, size_t k, size_t tile, uint32_t) {
  for_each_tile(pool, array{i, j, k}, tile, [=](auto& at, size_t thread, auto... span) {
    task(context, core_type(uarch, last), thread, at[0], at[1], span...);
  });
}

void pthreadpool_parallelize_2d_tile_2d(pthreadpool_t pool, pthreadpool_task_2d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t height,
                                        size_t width, uint32_t) {
  for_each_tile(pool, array{i, j}, height, width,
                [=](auto&, auto... tile) { task(context, tile...); });
}

void pthreadpool_parallelize_2d_tile_2d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_2d_tile_2d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t last,
                                                   size_t i, size_t j, size_t height, size_t width,
                                                   uint32_t) {
  for_each_tile(pool, array{i, j}, height, width,
                [=](auto&, auto... tile) { task(context, core_type(uarch, last), tile...); });
}

void pthreadpool_parallelize_3d_tile_2d(pthreadpool_t pool, pthreadpool_task_3d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t height,
                                        size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k}, height, width,
                [=](auto& at, auto... tile) { task(context, at[0], tile...); });
}

void pthreadpool_parallelize_3d_tile_2d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_3d_tile_2d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t last,
                                                   size_t i, size_t j, size_t k, size_t height,
                                                   size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k}, height, width, [=](auto& at, auto... tile) {
    task(context, core_type(uarch, last), at[0], tile...);
  });
}

void pthreadpool_parallelize_4d_tile_2d(pthreadpool_t pool, pthreadpool_task_4d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t l,
                                        size_t height, size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k, l}, height, width,
                [=](auto& at, auto... tile) { task(context, at[0], at[1], tile...); });
}

void pthreadpool_parallelize_4d_tile_2d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_4d_tile_2d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t last,
                                                   size_t i, size_t j, size_t k, size_t l,
                                                   size_t height, size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k, l}, height, width, [=](auto& at, auto... tile) {
    task(context, core_type(uarch, last), at[0], at[1], tile...);
  });
}

void pthreadpool_parallelize_5d_tile_2d(pthreadpool_t pool, pthreadpool_task_5d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t l,
                                        size_t m, size_t height, size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k, l, m}, height, width,
                [=](auto& at, auto... tile) { task(context, at[0], at[1], at[2], tile...); });
}

void pthreadpool_parallelize_6d_tile_2d(pthreadpool_t pool, pthreadpool_task_6d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t l,
                                        size_t m, size_t n, size_t height, size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k, l, m, n}, height, width, [=](auto& at, auto... tile) {
    task(context, at[0], at[1], at[2], at[3], tile...);
  });
}

}  // extern "C"
