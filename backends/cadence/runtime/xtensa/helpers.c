/* Helper functions that GCC emits calls to. Debian's libgcc for the Xtensa lx106 omits them, since
 * that chip has them in ROM. */
#include <stddef.h>
#include <stdint.h>

uint64_t __muldi3(uint64_t a, uint64_t b) {
  const uint32_t a0 = (uint32_t)a & 0xffff, a1 = (uint32_t)a >> 16;
  const uint32_t b0 = (uint32_t)b & 0xffff, b1 = (uint32_t)b >> 16;
  const uint32_t first = a1 * b0 + (a0 * b0 >> 16), second = a0 * b1 + (first & 0xffff);
  const uint32_t high = a1 * b1 + (first >> 16) + (second >> 16) +
                        (uint32_t)(a >> 32) * (uint32_t)b + (uint32_t)a * (uint32_t)(b >> 32);
  return (uint64_t)high << 32 | (uint32_t)a * (uint32_t)b;
}

uint64_t __udivdi3(uint64_t dividend, uint64_t divisor) {
  uint64_t quotient = 0, bit = 1;
  for (; divisor < dividend && !(divisor >> 63); divisor <<= 1) bit <<= 1;
  for (; bit; bit >>= 1, divisor >>= 1) {
    if (divisor > dividend) continue;
    dividend -= divisor;
    quotient |= bit;
  }
  return quotient;
}

int32_t __divsi3(int32_t a, int32_t b) {
  const uint32_t size = (uint32_t)__udivdi3(a < 0 ? -(int64_t)a : a, b < 0 ? -(int64_t)b : b);
  return (int32_t)((a < 0) != (b < 0) ? -size : size);
}

void* memcpy(void* to, const void* from, size_t size) {
  for (size_t i = 0; i < size; ++i) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}

void* memset(void* to, int value, size_t size) {
  for (size_t i = 0; i < size; ++i) ((char*)to)[i] = (char)value;
  return to;
}
