#include "runtime/host/parallel_crc.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "depute/crc32.hpp"
#include "runtime/host/os.hpp"
#include "runtime/host/thread_pool.hpp"

namespace depute {
namespace {

// One task handles one chunk, which is large enough to be worth waking a thread.
constexpr size_t kChunkSize = 1 << 20;
constexpr size_t kBufferSize = 32 << 10;

// Calls `crc_of(start, size)` for each chunk in parallel, and combines the results in order.
template <class CrcOf>
uint32_t by_chunks(size_t threads, size_t size, uint32_t before, const CrcOf& crc_of) {
  std::vector<uint32_t> crcs((size + kChunkSize - 1) / kChunkSize);
  const auto size_of = [&](size_t i) { return std::min(kChunkSize, size - i * kChunkSize); };
  auto body = [&](size_t i) { crcs[i] = crc_of(i * kChunkSize, size_of(i)); };
  run_in_parallel(
      threads, crcs.size(),
      [](void* closure, size_t i, size_t) { (*static_cast<decltype(body)*>(closure))(i); }, &body);
  for (size_t i = 0; i < crcs.size(); ++i) before = crc32_combine(before, crcs[i], size_of(i));
  return before;
}

}  // namespace

uint32_t parallel_crc32(size_t threads, depute_bytes bytes, uint32_t before) {
  return by_chunks(threads, bytes.size, before, [&](size_t start, size_t size) {
    return crc32(static_cast<const char*>(bytes.data) + start, size);
  });
}

std::optional<uint32_t> parallel_crc32(size_t threads, int fd, int64_t offset, size_t size,
                                       uint32_t before) {
  std::atomic<bool> read_ok = true;
  const uint32_t result = by_chunks(threads, size, before, [&](size_t start, size_t length) {
    alignas(64) char buffer[kBufferSize];
    uint32_t crc = 0;
    for (size_t done = 0; done < length && read_ok; done += kBufferSize) {
      const size_t count = std::min(kBufferSize, length - done);
      if (os::read_fully(fd, buffer, count, offset + start + done)) {
        crc = crc32(buffer, count, crc);
      } else {
        read_ok = false;
      }
    }
    return crc;
  });
  return read_ok ? std::optional(result) : std::nullopt;
}

}  // namespace depute
