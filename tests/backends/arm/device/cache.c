/* Models a write-back data cache. The process's memory is the CPU's view, and a table of lines
 * holds what is in RAM. Every line starts dirty, as if the CPU had just copied or zeroed it. */
#include <stdbool.h>
#include <string.h>

#include "depute_ethos_u.h"
#include "ethosu_driver.h"
#include "record.h"

enum { LINE = 32, LINES = 1 << 14, STALE = 0xdd };

typedef struct {
  unsigned char* cpu;
  bool filled;
  /* The line is dirty if the CPU's view differs from what it was when the line was filled. */
  unsigned char ram[LINE], when_filled[LINE];
} line;

static line* line_at(uintptr_t address) {
  static line lines[LINES];
  unsigned char* cpu = (unsigned char*)(address / LINE * LINE);
  size_t i = address / LINE % LINES;
  while (lines[i].cpu && lines[i].cpu != cpu) i = (i + 1) % LINES;
  lines[i].cpu = cpu;
  return &lines[i];
}

static void invalidate(line* l) {
  memcpy(l->cpu, l->ram, LINE);
  memcpy(l->when_filled, l->ram, LINE);
  l->filled = true;
}

static void clean(line* l) {
  if (l->filled && !memcmp(l->cpu, l->when_filled, LINE)) return;
  memcpy(l->ram, l->cpu, LINE);
  invalidate(l);
}

static void for_lines(uintptr_t address, size_t size, void (*operation)(line*)) {
  for (uintptr_t at = address / LINE * LINE; size && at < address + size; at += LINE) {
    operation(line_at(at));
  }
}

unsigned char npu_read(uintptr_t address) { return line_at(address)->ram[address % LINE]; }
void npu_write(uintptr_t address, unsigned char x) { line_at(address)->ram[address % LINE] = x; }

void cache_evict_and_prefetch(uintptr_t address, size_t size) {
  for_lines(address, size, clean);
  for (uintptr_t at = address; at < address + size; ++at) {
    line_at(at)->cpu[at % LINE] = line_at(at)->when_filled[at % LINE] = STALE;
  }
}

#ifndef NO_ACCESS_TO_THE_CACHE
int depute_ethos_u_flush_cache(const void* data, size_t size) {
  for_lines((uintptr_t)data, size, clean);
  for_lines((uintptr_t)data, size, invalidate);
  return 1;
}
#endif

#ifdef FIRMWARE_HOOKS
void ethosu_flush_dcache(const uint64_t* bases, const size_t* sizes, int count) {
  for (int i = 0; i < count; ++i) for_lines(bases[i], sizes[i], clean);
}

void ethosu_invalidate_dcache(const uint64_t* bases, const size_t* sizes, int count) {
  for (int i = 0; i < count; ++i) for_lines(bases[i], sizes[i], invalidate);
}
#endif
