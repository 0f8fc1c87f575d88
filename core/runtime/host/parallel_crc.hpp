// Computes the CRC-32 of large inputs on the thread pool.
#pragma once

#include <optional>

#include "depute/backend.h"

namespace depute {

// `before` is the CRC of the bytes that precede `bytes`, or 0.
uint32_t parallel_crc32(size_t threads, depute_bytes bytes, uint32_t before);

// Computes the CRC of part of a file, or nothing after a read error. It reads through small buffers
// and not through a mapping, so the process's resident memory does not grow.
std::optional<uint32_t> parallel_crc32(size_t threads, int fd, int64_t offset, size_t size,
                                       uint32_t before);

}  // namespace depute
