/* A driver with no NPU. It records what it is given, and fills the scratch with a pattern. */
#include <string.h>

#include "board.h"
#include "pmu_ethosu.h"
#include "record.h"

typedef struct ethosu_driver driver;

/* The defaults of Arm's driver for the U55 and the U85. The values 0 and 1 choose AXI port 0. */
#ifndef NPU_QCONFIG
#define NPU_QCONFIG 2
#endif
#ifndef NPU_REGIONCFG_0
#define NPU_REGIONCFG_0 3
#endif
#ifndef NPU_REGIONCFG_1
#define NPU_REGIONCFG_1 0
#endif
#ifndef NPU_REGIONCFG_2
#define NPU_REGIONCFG_2 1
#endif

#define WEAK __attribute__((weak))

int npu_fails;
const char* board_ports = "***";
static driver* the_driver;
static int power;
static struct {
  uint32_t on, mask, types[4], counts[4];
  uint64_t cycles;
} pmu;

void record_bytes(const char* name, const void* data, size_t size) {
  static const char digits[] = "0123456789abcdef";
  board_print(name);
  board_print(" ");
  for (const unsigned char* at = data; size--; ++at) {
    board_print((const char[]){digits[*at >> 4], digits[*at & 15], 0});
  }
  board_print("\n");
}

void record_number(const char* name, uint64_t number) { record_bytes(name, &number, 8); }

WEAK unsigned char npu_read(uintptr_t address) { return *(unsigned char*)address; }
WEAK void npu_write(uintptr_t address, unsigned char value) { *(unsigned char*)address = value; }
WEAK void cache_evict_and_prefetch(uintptr_t address, size_t size) { (void)address, (void)size; }

WEAK void ethosu_flush_dcache(const uint64_t* bases, const size_t* sizes, int count) {
  (void)bases, (void)sizes, (void)count;
}

WEAK void ethosu_invalidate_dcache(const uint64_t* bases, const size_t* sizes, int count) {
  (void)bases, (void)sizes, (void)count;
}

static void record_npu_bytes(const char* name, uintptr_t address, size_t size) {
  static unsigned char seen[1 << 16];
  for (size_t i = 0; i < size; ++i) seen[i] = npu_read(address + i);
  record_bytes(name, seen, size);
}

/* Writes the pattern, and returns whether it is still there after the cache has evicted its lines.
 */
static int fill(uintptr_t address, size_t size) {
  for (size_t i = 0; i < size; ++i) npu_write(address + i, (unsigned char)(i % 251));
  cache_evict_and_prefetch(address, size);
  for (size_t i = 0; i < size; ++i) {
    if (npu_read(address + i) != i % 251) return 0;
  }
  return 1;
}

static int reaches(int region, int setting) { return board_ports[region] != '1' - setting / 2; }

int ethosu_init(driver* d, void* registers, const void* fast_memory, size_t fast_size,
                uint32_t secure, uint32_t privileged) {
  (void)registers, (void)secure, (void)privileged;
  d->fast_memory = (uintptr_t)fast_memory, d->fast_memory_size = fast_size;
#ifdef ETHOSU_MULTI_VARIANT
  d->next = the_driver;
#endif
  the_driver = d;
  return 0;
}

#ifdef ETHOSU_MULTI_VARIANT
driver* ethosu_reserve_driver(void) { return NULL; }

/* Vela's payload starts with a magic, an action of kind 1, and the NPU's CONFIG register. */
int ethosu_get_product_config_from_cop_data(const void* commands, int size, uint32_t* product,
                                            uint32_t* log2_macs) {
  const unsigned char* bytes = commands;
  if (size < 12 || bytes[4] != 1) return -1;
  *product = bytes[11] >> 4, *log2_macs = bytes[8] & 15;
  return 0;
}

driver* ethosu_reserve_driver_ex(uint32_t product, uint32_t log2_macs) {
  record_bytes("reserve", NULL, 0);
  driver* d = the_driver;
  while (d && (d->dev.caps.product != product || d->dev.caps.log2_macs != log2_macs)) d = d->next;
  return d;
}
#else
driver* ethosu_reserve_driver(void) {
  record_bytes("reserve", NULL, 0);
  return the_driver;
}
#endif

void ethosu_release_driver(driver* d) { (void)d, record_number("release", (uint64_t)power); }

/* As in Arm's driver, the first request resets the NPU. */
int ethosu_request_power(driver* d) {
  if (power++ == 0) memset(&pmu, 0, sizeof pmu);
  return !d;
}

void ethosu_release_power(driver* d) { (void)d, --power; }

int ethosu_invoke_v3(driver* d, const void* commands, int size, uint64_t* bases,
                     const size_t* sizes, int count, void* user_data) {
  if (npu_fails || user_data || count != 3) return -1;
  if (((uintptr_t)commands | bases[0] | bases[1] | bases[2]) % 16) return -1;
  if (!reaches(0, NPU_QCONFIG) || !reaches(0, NPU_REGIONCFG_0) || !reaches(1, NPU_REGIONCFG_1) ||
      !reaches(2, NPU_REGIONCFG_2)) {
    return -1; /* a bus error */
  }
  ethosu_flush_dcache(bases, sizes, count);
  ethosu_request_power(d);
  record_npu_bytes("commands", (uintptr_t)commands, (size_t)size);
  record_npu_bytes("weights", (uintptr_t)bases[0], sizes[0]);
  record_number("weights_address", bases[0]);
  record_npu_bytes("scratch", (uintptr_t)bases[1], sizes[1]);
  record_number("scratch_address", bases[1]);
  record_number("fast", bases[2] == d->fast_memory ? sizes[2] : 0);
  record_number("intact",
                fill((uintptr_t)bases[1], sizes[1]) & fill((uintptr_t)bases[2], sizes[2]));
  ethosu_invalidate_dcache(bases, sizes, count);
  for (int i = 0; i < 4; ++i) pmu.counts[i] += pmu.on * (pmu.mask >> i & 1) * 100 * pmu.types[i];
  pmu.cycles += pmu.on * (pmu.mask >> 31) * 5000000000ull;
  ethosu_release_power(d);
  return 0;
}

void ETHOSU_PMU_Enable(driver* d) { (void)d, pmu.on = 1; }
void ETHOSU_PMU_Disable(driver* d) { (void)d, pmu.on = 0; }
void ETHOSU_PMU_Set_EVTYPER(driver* d, uint32_t counter, enum ethosu_pmu_event_type type) {
  (void)d, pmu.types[counter] = type;
}
void ETHOSU_PMU_CYCCNT_Reset(driver* d) { (void)d, pmu.cycles = 0; }
void ETHOSU_PMU_EVCNTR_ALL_Reset(driver* d) { (void)d, memset(pmu.counts, 0, sizeof pmu.counts); }
void ETHOSU_PMU_CNTR_Enable(driver* d, uint32_t mask) { (void)d, pmu.mask |= mask; }
void ETHOSU_PMU_CNTR_Disable(driver* d, uint32_t mask) { (void)d, pmu.mask &= ~mask; }
uint64_t ETHOSU_PMU_Get_CCNTR(driver* d) { return (void)d, pmu.cycles; }
uint32_t ETHOSU_PMU_Get_EVCNTR(driver* d, uint32_t counter) { return (void)d, pmu.counts[counter]; }
