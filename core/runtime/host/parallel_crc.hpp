// CRC-32 of large inputs, on the pool's threads.
#pragma once

#include <optional>

#include "depute/backend.h"

namespace depute {

// `before` is the CRC of the bytes that came earlier, as for `crc32`.
uint32_t parallel_crc32(size_t threads, depute_bytes bytes, uint32_t before);

// The same for part of a file. It is read through small buffers and not through a mapping, so the
// process's resident memory does not grow. The result is empty if the bytes cannot all be read.
std::optional<uint32_t> parallel_crc32(size_t threads, int fd, int64_t offset, size_t size,
                                       uint32_t before);

// Returns false, with errno set, unless it has read all `size` bytes.
bool read_fully(int fd, void* to, size_t size, int64_t offset);

}  // namespace depute
