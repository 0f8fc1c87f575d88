#include "runtime/crc32.hpp"

namespace depute {
namespace {

constexpr uint32_t after_byte(uint32_t crc) {
  for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
}

// A board has no room for the tables, and its files are small.
#ifndef DEPUTE_BARE_METAL
constexpr int kStep = 16;

// What a byte comes to, by the number of bytes that follow it in a step.
constexpr struct Tables {
  uint32_t of[kStep][256] = {};
  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) of[0][byte] = after_byte(byte);
    for (int later = 1; later < kStep; ++later) {
      for (int byte = 0; byte < 256; ++byte) {
        of[later][byte] = of[later - 1][byte] >> 8 ^ of[0][of[later - 1][byte] & 255];
      }
    }
  }
} kTables;
#endif

}  // namespace

uint32_t crc32(depute_bytes bytes, uint32_t before) {
  const uint8_t* next = static_cast<const uint8_t*>(bytes.data);
  uint32_t crc = ~before;
#ifndef DEPUTE_BARE_METAL
  for (; bytes.size >= kStep; bytes.size -= kStep, next += kStep) {
    uint32_t sum = 0;
#pragma GCC unroll 16
    for (int i = kStep - 1; i >= 0; --i) {
      sum ^= kTables.of[kStep - 1 - i][next[i] ^ (i < 4 ? crc >> 8 * i & 255 : 0)];
    }
    crc = sum;
  }
#endif
  while (bytes.size--) crc = after_byte(crc ^ *next++);
  return ~crc;
}

}  // namespace depute
