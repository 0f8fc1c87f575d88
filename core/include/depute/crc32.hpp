// zlib's CRC-32, with the CPU's instructions where it has them. Call `crc32` and `crc32_combine`;
// the namespace `crc` is their implementation. A CRC detects accidental damage, but not tampering.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(DEPUTE_BARE_METAL)
#define DEPUTE_CRC_PCLMUL
#include <wmmintrin.h>
#elif defined(__aarch64__) && !defined(DEPUTE_BARE_METAL)
#define DEPUTE_CRC_ARM
#ifdef __linux__
#include <sys/auxv.h>
#endif
#endif

namespace depute {
namespace crc {

// A CRC is a polynomial over GF(2), reduced modulo kPolynomial. Bit 31 is the coefficient of x^0.
constexpr uint32_t kPolynomial = 0xedb88320;

constexpr uint32_t times_x(uint32_t a) { return a >> 1 ^ (a & 1 ? kPolynomial : 0); }

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a; a <<= 1, b = times_x(b)) product ^= a >> 31 ? b : 0;
  return product;
}

constexpr uint32_t x_to_the(uint64_t exponent) {
  uint32_t power = 1u << 31;
  for (uint32_t square = 1u << 30; exponent; exponent >>= 1, square = multiply(square, square)) {
    if (exponent & 1) power = multiply(power, square);
  }
  return power;
}

constexpr uint32_t after_byte(uint32_t crc) {
  for (int bit = 0; bit < 8; ++bit) crc = times_x(crc);
  return crc;
}

constexpr int kSlice = 16;

// Tables for slicing-by-16: of[n][byte] is the contribution of a byte that n more bytes follow.
struct Tables {
  uint32_t of[kSlice][256] = {};
  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) of[0][byte] = after_byte(byte);
    for (int following = 1; following < kSlice; ++following) {
      for (int byte = 0; byte < 256; ++byte) {
        of[following][byte] = of[following - 1][byte] >> 8 ^ of[0][of[following - 1][byte] & 255];
      }
    }
  }
};

// Each `update` function takes and returns the CRC's register: the bitwise NOT of the CRC.
inline uint32_t update_portable(uint32_t sum, const uint8_t* next, size_t size) {
// Bare-metal builds leave out the 16 KiB of tables, since their files are small.
#ifndef DEPUTE_BARE_METAL
  static constexpr Tables kTables;
  for (; size >= kSlice; size -= kSlice, next += kSlice) {
    uint32_t next_sum = 0;
#pragma GCC unroll 16
    for (int i = kSlice - 1; i >= 0; --i) {
      next_sum ^= kTables.of[kSlice - 1 - i][next[i] ^ (i < 4 ? sum >> 8 * i & 255 : 0)];
    }
    sum = next_sum;
  }
#endif
  while (size--) sum = after_byte(sum ^ *next++);
  return sum;
}

#if defined(DEPUTE_CRC_PCLMUL)

inline bool has_instructions() { return __builtin_cpu_supports("pclmul"); }

// Folds each block of 64 bytes into the next by carry-less multiplication, which leaves the CRC of
// the whole unchanged. The last block and the tail then go through the tables.
__attribute__((target("pclmul"))) inline uint32_t update_with_instructions(uint32_t sum,
                                                                           const uint8_t* next,
                                                                           size_t size) {
  constexpr size_t kLanes = 4, kBlock = kLanes * sizeof(__m128i);
  if (size < 2 * kBlock) return update_portable(sum, next, size);
  // These factors move each half of a lane one block ahead. The shift corrects for bit reflection.
  constexpr int64_t kFirstHalf = int64_t{x_to_the(8 * kBlock + 32)} << 1;
  constexpr int64_t kSecondHalf = int64_t{x_to_the(8 * kBlock - 32)} << 1;
  const __m128i factors = _mm_set_epi64x(kSecondHalf, kFirstHalf);
  __m128i lanes[kLanes];
  std::memcpy(lanes, next, kBlock);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(sum));
  for (next += kBlock, size -= kBlock; size >= kBlock; next += kBlock, size -= kBlock) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanes; ++i) {
      lanes[i] = _mm_clmulepi64_si128(lanes[i], factors, 0x00) ^
                 _mm_clmulepi64_si128(lanes[i], factors, 0x11) ^
                 _mm_loadu_si128(reinterpret_cast<const __m128i*>(next) + i);
    }
  }
  uint8_t folded[kBlock];
  std::memcpy(folded, lanes, kBlock);
  return update_portable(update_portable(0, folded, kBlock), next, size);
}

#elif defined(DEPUTE_CRC_ARM)

// The CRC instructions are optional in Armv8.0.
inline bool has_instructions() {
#if defined(__ARM_FEATURE_CRC32)
  return true;
#elif defined(__linux__)
  constexpr unsigned long kHwcapCrc32 = 1 << 7;
  return getauxval(AT_HWCAP) & kHwcapCrc32;
#else
  return false;
#endif
}

// Uses assembly because GCC and clang disagree on how to enable the intrinsic for one function.
inline uint32_t update_with_instructions(uint32_t sum, const uint8_t* next, size_t size) {
  for (uint64_t word; size >= sizeof(word); size -= sizeof(word), next += sizeof(word)) {
    std::memcpy(&word, next, sizeof(word));
    asm(".arch_extension crc\n\tcrc32x %w0, %w0, %x1" : "+r"(sum) : "r"(word));
  }
  return update_portable(sum, next, size);
}

#endif

}  // namespace crc

// To checksum data in parts, pass the CRC of the earlier parts as `before`.
inline uint32_t crc32(const void* data, size_t size, uint32_t before = 0) {
  const uint8_t* bytes = static_cast<const uint8_t*>(data);
#if defined(DEPUTE_CRC_PCLMUL) || defined(DEPUTE_CRC_ARM)
  if (crc::has_instructions()) return ~crc::update_with_instructions(~before, bytes, size);
#endif
  return ~crc::update_portable(~before, bytes, size);
}

// Returns the CRC of two concatenated byte ranges, given the CRC of each.
constexpr uint32_t crc32_combine(uint32_t first, uint32_t second, uint64_t second_size) {
  return crc::multiply(first, crc::x_to_the(8 * second_size)) ^ second;
}

}  // namespace depute
