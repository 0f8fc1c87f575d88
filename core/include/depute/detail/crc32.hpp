// zlib's CRC-32. It finds damage, not forgery: anybody can compute it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace depute {
namespace crc {

constexpr uint32_t after_byte(uint32_t crc) {
  for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
}

constexpr int kStep = 16;

// What a byte comes to, by the number of bytes that follow it in a step.
struct Tables {
  uint32_t of[kStep][256] = {};
  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) of[0][byte] = after_byte(byte);
    for (int later = 1; later < kStep; ++later) {
      for (int byte = 0; byte < 256; ++byte) {
        of[later][byte] = of[later - 1][byte] >> 8 ^ of[0][of[later - 1][byte] & 255];
      }
    }
  }
};

}  // namespace crc

// `before` is that of the bytes that came earlier.
inline uint32_t crc32(const void* data, size_t size, uint32_t before = 0) {
  const uint8_t* next = static_cast<const uint8_t*>(data);
  uint32_t sum = ~before;
// A board has no room for the tables, and its files are small.
#ifndef DEPUTE_BARE_METAL
  static constexpr crc::Tables kTables;
  for (; size >= crc::kStep; size -= crc::kStep, next += crc::kStep) {
    uint32_t step = 0;
#pragma GCC unroll 16
    for (int i = crc::kStep - 1; i >= 0; --i) {
      step ^= kTables.of[crc::kStep - 1 - i][next[i] ^ (i < 4 ? sum >> 8 * i & 255 : 0)];
    }
    sum = step;
  }
#endif
  while (size--) sum = crc::after_byte(sum ^ *next++);
  return ~sum;
}

}  // namespace depute
