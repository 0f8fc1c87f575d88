/* Runs the kernels as a Linux program for qemu-xtensa, without a C library. The program reads a
 * blob and then its inputs from stdin, and writes the outputs to stdout. */
#include "../blob.h"

enum { SYS_READ = 12, SYS_WRITE = 13, SYS_BRK = 83, SYS_EXIT = 118 };

static int32_t system_call(int32_t number, uint32_t first, const void* second, uint32_t third) {
  register int32_t a2 __asm__("a2") = number;
  register uint32_t a6 __asm__("a6") = first;
  register const void* a3 __asm__("a3") = second;
  register uint32_t a4 __asm__("a4") = third;
  __asm__ volatile("syscall" : "+a"(a2) : "a"(a6), "a"(a3), "a"(a4) : "memory");
  return a2;
}

static _Noreturn void leave(uint32_t status) {
  for (;;) system_call(SYS_EXIT, status, NULL, 0);
}

/* A bump allocator: consecutive calls return contiguous memory. */
static void* take(uint32_t size) {
  const uint32_t start = (uint32_t)system_call(SYS_BRK, 0, NULL, 0);
  if ((uint32_t)system_call(SYS_BRK, start + size, NULL, 0) != start + size) leave(1);
  return (void*)start;
}

static void transfer(int32_t call, int8_t* data, uint32_t size) {
  while (size) {
    const int32_t done = system_call(call, call == SYS_WRITE, data, size);
    if (done <= 0) leave(1);
    data += done;
    size -= (uint32_t)done;
  }
}

/* Marks the boundary between two kernels in QEMU's trace. The profiler counts the machine
 * instructions between consecutive calls to this function. */
__attribute__((noipa)) void between_steps(void) {}

_Noreturn void _start(void) {
  const uint32_t head = sizeof(Blob) + sizeof(Space);
  Blob* blob = take(head);
  transfer(SYS_READ, (int8_t*)blob, head);
  const uint32_t size = blob->spaces[0].size;
  if (size < head) leave(1);
  transfer(SYS_READ, take((size - head + 3) & ~3u), size - head);
  if (cadence_check(blob, size)) leave(1);

  int8_t** spaces = take(space_count(blob) * sizeof(int8_t*));
  spaces[0] = (int8_t*)blob;
  for (uint32_t i = 1; i < space_count(blob); ++i) spaces[i] = take(blob->spaces[i].size);
  for (uint32_t i = first_input(blob); i < first_output(blob); ++i) {
    transfer(SYS_READ, spaces[i], blob->spaces[i].size);
  }
  for (uint32_t i = 0; i < blob->instruction_count; ++i) {
    between_steps();
    cadence_run(&instructions_of(blob)[i], spaces);
  }
  between_steps();
  for (uint32_t i = first_output(blob); i < space_count(blob); ++i) {
    transfer(SYS_WRITE, spaces[i], blob->spaces[i].size);
  }
  leave(0);
}
