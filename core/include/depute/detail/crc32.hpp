// zlib's CRC-32, eight bytes at a time. It finds damage, not forgery: anybody can compute it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace depute {
inline namespace for_backends {

inline uint32_t crc32(const void* data, size_t size) {
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> made{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320u;
        table[byte] = crc;
      }
    }
    return made;
  }();
  const auto* at = static_cast<const uint8_t*>(data);
  uint32_t crc = ~0u;
  for (; size >= 8; size -= 8, at += 8) {
    uint64_t word;
    std::memcpy(&word, at, 8);
    word ^= crc;
    crc = 0;
    for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> 8 * i & 0xFF];
  }
  for (; size > 0; --size) crc = crc >> 8 ^ tables[0][(crc ^ *at++) & 0xFF];
  return ~crc;
}

}  // namespace for_backends
}  // namespace depute
