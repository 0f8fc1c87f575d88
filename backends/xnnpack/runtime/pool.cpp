#include "pool.hpp"

#include <pthreadpool.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace {

// Enough to even out threads that run at different speeds.
constexpr size_t kRunsPerPart = 24;
constexpr size_t kMostParts = 32;

size_t tiles(size_t range, size_t tile) { return (range + tile - 1) / tile; }

// Arm cores take no longer over subnormals.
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

// Calls `run(begin, end, thread)` on runs that together cover `total` points.
//
// Each thread starts on its own part, which is much the same in the next loop, so it finds what it
// wrote still in its cache. Then it helps with the others.
template <class Run>
void share_out(const depute_host* host, size_t total, Run run) {
  struct alignas(64) Part {
    std::atomic<size_t> next;
    size_t end;
  };
  Part parts[kMostParts];
  const size_t count = std::min({host->threads, total, kMostParts});
  const size_t length = tiles(total, count * kRunsPerPart);
  for (size_t i = 0; i < count; ++i) {
    parts[i].next.store(uint64_t{total} * i / count, std::memory_order_relaxed);
    parts[i].end = uint64_t{total} * (i + 1) / count;
  }
  auto work = [&](size_t thread) {
    for (size_t i = 0; i < count; ++i) {
      Part& part = parts[(thread + i) % count];
      for (size_t at; (at = part.next.fetch_add(length, std::memory_order_relaxed)) < part.end;) {
        run(at, std::min(at + length, part.end), thread);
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
  share_out(pool->host, total, run);
}

// Calls `body(index, thread, start, size)`, with the last dim in tiles.
template <size_t N, class Body>
void for_each_tile(pthreadpool_t pool, std::array<size_t, N> grid, size_t tile, Body body) {
  const size_t range = grid[N - 1];
  grid[N - 1] = tiles(range, tile);
  for_each(pool, grid, [&](const auto& index, size_t thread) {
    const size_t start = index[N - 1] * tile;
    body(index, thread, start, std::min(tile, range - start));
  });
}

// Calls `body(index, row, column, rows, columns)`, with the last two dims in tiles.
//
// XNNPACK multiplies a few rows by all the weights, then the next few. Weights that outgrow the
// cache are then fetched again for every few rows. So here all rows pass over one block of them.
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

using std::array;

}  // namespace

// Only what XNNPACK calls. The "uarch" variants pick code tuned for the kind of core that a thread
// is on; here all threads use the default.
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
                                                   void* context, uint32_t uarch, uint32_t,
                                                   size_t i, size_t j, size_t tile, uint32_t) {
  for_each_tile(pool, array{i, j}, tile,
                [=](auto& at, size_t, auto... span) { task(context, uarch, at[0], span...); });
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
                                                   void* context, uint32_t uarch, uint32_t,
                                                   size_t i, size_t j, size_t k, size_t tile,
                                                   uint32_t) {
  for_each_tile(pool, array{i, j, k}, tile, [=](auto& at, size_t, auto... span) {
    task(context, uarch, at[0], at[1], span...);
  });
}

void pthreadpool_parallelize_3d_tile_1d_with_uarch_with_thread(
    pthreadpool_t pool, pthreadpool_task_3d_tile_1d_with_id_with_thread_t task, void* context,
    uint32_t uarch, uint32_t, size_t i, size_t j, size_t k, size_t tile, uint32_t) {
  for_each_tile(pool, array{i, j, k}, tile, [=](auto& at, size_t thread, auto... span) {
    task(context, uarch, thread, at[0], at[1], span...);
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
                                                   void* context, uint32_t uarch, uint32_t,
                                                   size_t i, size_t j, size_t height, size_t width,
                                                   uint32_t) {
  for_each_tile(pool, array{i, j}, height, width,
                [=](auto&, auto... tile) { task(context, uarch, tile...); });
}

void pthreadpool_parallelize_3d_tile_2d(pthreadpool_t pool, pthreadpool_task_3d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t height,
                                        size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k}, height, width,
                [=](auto& at, auto... tile) { task(context, at[0], tile...); });
}

void pthreadpool_parallelize_3d_tile_2d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_3d_tile_2d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t,
                                                   size_t i, size_t j, size_t k, size_t height,
                                                   size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k}, height, width,
                [=](auto& at, auto... tile) { task(context, uarch, at[0], tile...); });
}

void pthreadpool_parallelize_4d_tile_2d(pthreadpool_t pool, pthreadpool_task_4d_tile_2d_t task,
                                        void* context, size_t i, size_t j, size_t k, size_t l,
                                        size_t height, size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k, l}, height, width,
                [=](auto& at, auto... tile) { task(context, at[0], at[1], tile...); });
}

void pthreadpool_parallelize_4d_tile_2d_with_uarch(pthreadpool_t pool,
                                                   pthreadpool_task_4d_tile_2d_with_id_t task,
                                                   void* context, uint32_t uarch, uint32_t,
                                                   size_t i, size_t j, size_t k, size_t l,
                                                   size_t height, size_t width, uint32_t) {
  for_each_tile(pool, array{i, j, k, l}, height, width,
                [=](auto& at, auto... tile) { task(context, uarch, at[0], at[1], tile...); });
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
