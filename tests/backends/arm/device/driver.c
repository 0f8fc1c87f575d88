/* A driver with no NPU. It records what it is given, and fills the scratch with a pattern. */
#include <string.h>

#include "board.h"
#include "pmu_ethosu.h"
#include "record.h"

typedef struct ethosu_driver driver;

int npu_fails;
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

int ethosu_init(driver* d, void* registers, const void* fast_memory, size_t fast_size,
                uint32_t secure, uint32_t privileged) {
  (void)registers, (void)secure, (void)privileged;
  *(the_driver = d) = (driver){(uintptr_t)fast_memory, fast_size};
  return 0;
}

driver* ethosu_reserve_driver(void) {
  record_bytes("reserve", NULL, 0);
  return the_driver;
}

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
  unsigned char* scratch = (unsigned char*)(uintptr_t)bases[1];
  ethosu_request_power(d);
  record_bytes("commands", commands, (size_t)size);
  record_bytes("weights", (const void*)(uintptr_t)bases[0], sizes[0]);
  record_number("weights_address", bases[0]);
  record_bytes("scratch", scratch, sizes[1]);
  record_number("fast", bases[2] == d->fast_memory ? sizes[2] : 0);
  for (size_t i = 0; i < sizes[1]; ++i) scratch[i] = (unsigned char)(i % 251);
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
