#ifndef RECORD_H_
#define RECORD_H_

#include <stddef.h>
#include <stdint.h>

/* Each prints a line: a name, and then hexadecimal digits. */
void record_bytes(const char* name, const void* data, size_t size);
void record_number(const char* name, uint64_t number);

extern int npu_fails;
/* For each region, the only AXI port that reaches its memory, '0' or '1', or '*' for both. */
extern const char* board_ports;

/* The NPU's accesses, which bypass the CPU's data cache. Without cache.c there is no cache. */
unsigned char npu_read(uintptr_t address);
void npu_write(uintptr_t address, unsigned char value);
/* Lets the cache do its worst, while the NPU runs, to a range that the NPU has written. */
void cache_evict_and_prefetch(uintptr_t address, size_t size);

#endif
