#ifndef RECORD_H_
#define RECORD_H_

#include <stddef.h>
#include <stdint.h>

/* Each prints a line: a name, and then hexadecimal digits. */
void record_bytes(const char* name, const void* data, size_t size);
void record_number(const char* name, uint64_t number);

extern int npu_fails;

#endif
