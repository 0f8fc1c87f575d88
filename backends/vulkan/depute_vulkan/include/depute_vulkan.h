/* What `depute_buffer_handle` points to, for a buffer of the Vulkan backend. */
#ifndef DEPUTE_VULKAN_H_
#define DEPUTE_VULKAN_H_

#include <vulkan/vulkan.h>

/* An application may fill or read the buffer with its own commands, on queue 0 of `queue_family`.
 * Submit them while no depute call is using the device, and wait for them before the next run. */
typedef struct depute_vulkan_buffer {
  VkInstance instance;
  VkPhysicalDevice physical_device;
  VkDevice device;
  uint32_t queue_family;
  /* A storage buffer, which may also be the source or the destination of a transfer. */
  VkBuffer buffer;
} depute_vulkan_buffer;

#endif /* DEPUTE_VULKAN_H_ */
