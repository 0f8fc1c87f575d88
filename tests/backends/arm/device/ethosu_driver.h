/* The part of the interface of Arm's core driver that the backend uses, for the recording driver.
 */
#ifndef ETHOSU_DRIVER_H
#define ETHOSU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

struct ethosu_driver {
  uint64_t fast_memory;
  size_t fast_memory_size;
#ifdef ETHOSU_MULTI_VARIANT
  struct {
    struct {
      uint32_t product, log2_macs;
    } caps;
  } dev;
  struct ethosu_driver* next;
#endif
};

#ifdef ETHOSU_MULTI_VARIANT
#define ETHOSU_PRODUCT_U55 0U
#define ETHOSU_PRODUCT_U85 2U

int ethosu_get_product_config_from_cop_data(const void* commands, int size, uint32_t* product,
                                            uint32_t* log2_macs);
struct ethosu_driver* ethosu_reserve_driver_ex(uint32_t product, uint32_t log2_macs);
#endif

/* Weak, and by default they do nothing. */
void ethosu_flush_dcache(const uint64_t* bases, const size_t* sizes, int count);
void ethosu_invalidate_dcache(const uint64_t* bases, const size_t* sizes, int count);

/* In a multi-variant build this stands for ethosu_init_ex, and the caller fills in `dev.caps`. */
int ethosu_init(struct ethosu_driver*, void* registers, const void* fast_memory, size_t fast_size,
                uint32_t secure, uint32_t privileged);
struct ethosu_driver* ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver*);
int ethosu_request_power(struct ethosu_driver*);
void ethosu_release_power(struct ethosu_driver*);
int ethosu_invoke_v3(struct ethosu_driver*, const void* commands, int size, uint64_t* bases,
                     const size_t* sizes, int count, void* user_data);

#endif
