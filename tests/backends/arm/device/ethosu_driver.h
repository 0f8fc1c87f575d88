/* The part of the interface of Arm's core driver that the backend uses, for the recording driver.
 */
#ifndef ETHOSU_DRIVER_H
#define ETHOSU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

struct ethosu_driver {
  uint64_t fast_memory;
  size_t fast_memory_size;
};

int ethosu_init(struct ethosu_driver*, void* registers, const void* fast_memory, size_t fast_size,
                uint32_t secure, uint32_t privileged);
struct ethosu_driver* ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver*);
int ethosu_request_power(struct ethosu_driver*);
void ethosu_release_power(struct ethosu_driver*);
int ethosu_invoke_v3(struct ethosu_driver*, const void* commands, int size, uint64_t* bases,
                     const size_t* sizes, int count, void* user_data);

#endif
