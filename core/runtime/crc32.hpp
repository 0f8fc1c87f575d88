#pragma once

#include "depute/backend.h"

namespace depute {

// zlib's CRC-32. `before` is that of the bytes that came earlier.
uint32_t crc32(depute_bytes bytes, uint32_t before = 0);

}  // namespace depute
