/* In place of Arm's driver: it touches all that the NPU is told that it may. */
#include <pmu_ethosu.h>
#include <string.h>

typedef struct ethosu_driver driver;

static char fast[1 << 16];
static driver the_driver;

driver* ethosu_reserve_driver(void) {
  the_driver = (driver){(uintptr_t)fast, sizeof fast};
  return &the_driver;
}

int ethosu_invoke_v3(driver* d, const void* commands, int size, uint64_t* bases,
                     const size_t* sizes, int count, void* user_data) {
  volatile char last = ((const char*)commands)[size - 1];
  if (sizes[0]) last = ((const char*)bases[0])[sizes[0] - 1];
  for (int i = 1; i < count; ++i) memset((void*)bases[i], last, sizes[i]);
  return 0;
}

void ethosu_release_driver(driver* d) {}
int ethosu_request_power(driver* d) { return 0; }
void ethosu_release_power(driver* d) {}
void ETHOSU_PMU_Enable(driver* d) {}
void ETHOSU_PMU_Disable(driver* d) {}
void ETHOSU_PMU_Set_EVTYPER(driver* d, uint32_t counter, enum ethosu_pmu_event_type type) {}
void ETHOSU_PMU_CYCCNT_Reset(driver* d) {}
void ETHOSU_PMU_EVCNTR_ALL_Reset(driver* d) {}
void ETHOSU_PMU_CNTR_Enable(driver* d, uint32_t mask) {}
void ETHOSU_PMU_CNTR_Disable(driver* d, uint32_t mask) {}
uint64_t ETHOSU_PMU_Get_CCNTR(driver* d) { return 0; }
uint32_t ETHOSU_PMU_Get_EVCNTR(driver* d, uint32_t counter) { return 0; }
