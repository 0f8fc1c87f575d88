/* The same for the performance counters. The events' numbers are symbolic in Arm's header too. */
#ifndef PMU_ETHOSU_H
#define PMU_ETHOSU_H

#include "ethosu_driver.h"

enum ethosu_pmu_event_type {
  ETHOSU_PMU_NO_EVENT,
  ETHOSU_PMU_NPU_ACTIVE,
  ETHOSU_PMU_MAC_ACTIVE,
#if defined(ETHOSU_MULTI_VARIANT) || defined(ETHOSU85)
  ETHOSU_PMU_SRAM_RD_DATA_BEAT_RECEIVED,
  ETHOSU_PMU_EXT_RD_DATA_BEAT_RECEIVED,
#endif
#if defined(ETHOSU_MULTI_VARIANT) || !defined(ETHOSU85)
  ETHOSU_PMU_AXI0_RD_DATA_BEAT_RECEIVED,
  ETHOSU_PMU_AXI1_RD_DATA_BEAT_RECEIVED,
#endif
};

void ETHOSU_PMU_Enable(struct ethosu_driver*);
void ETHOSU_PMU_Disable(struct ethosu_driver*);
void ETHOSU_PMU_Set_EVTYPER(struct ethosu_driver*, uint32_t counter, enum ethosu_pmu_event_type);
void ETHOSU_PMU_CYCCNT_Reset(struct ethosu_driver*);
void ETHOSU_PMU_EVCNTR_ALL_Reset(struct ethosu_driver*);
void ETHOSU_PMU_CNTR_Enable(struct ethosu_driver*, uint32_t mask);
void ETHOSU_PMU_CNTR_Disable(struct ethosu_driver*, uint32_t mask);
uint64_t ETHOSU_PMU_Get_CCNTR(struct ethosu_driver*);
uint32_t ETHOSU_PMU_Get_EVCNTR(struct ethosu_driver*, uint32_t counter);

#endif
