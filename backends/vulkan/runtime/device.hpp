// A Vulkan device with one compute queue, and wrappers for buffers and command buffers.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "features.hpp"

namespace depute::vulkan {

struct Hardware {
  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties;
  uint32_t family, timestamp_bits;
  bool stores_fp16;
};

// `wanted` is a device's number or part of its name. If it is empty, the best usable device wins.
Hardware choose_hardware(const Instance& vk, const std::string& wanted);

Devices usable_devices();

// Where memory must be visible: only on the device, or also for the host to write or to read.
enum class Access { kDevice, kHostWrites, kHostReads };

class Device : public Hardware {
 public:
  // Loaded models share one Device for each GPU. A lost device is replaced for later models.
  static std::shared_ptr<Device> open(const std::string& wanted);
  Device(const Instance& vk, const Hardware& hardware);

  // Creates a Vulkan object that lasts as long as `owner`. `doing` describes the call in errors.
  template <class Handle, class Info, class Create>
  Handle make(Cleanup& owner, Create create,
              void(VKAPI_PTR* destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
              const Info& info, const char* doing) const {
    Handle created;
    check(create(handle, &info, nullptr, &created), doing);
    owner.add([device = handle, destroy, created] { destroy(device, created, nullptr); });
    return created;
  }
  VkDeviceMemory allocate(Cleanup& owner, const VkMemoryRequirements& requirements,
                          Access access) const;
  // Submits the commands and waits for them to finish.
  void run(VkCommandBuffer commands, VkFence fence);
  // Rounds up to the alignment of a buffer binding's offset.
  uint64_t align(uint64_t bytes) const;
  // Fails if `amount` exceeds one of the device's limits.
  void check_limit(uint64_t amount, uint64_t limit, const char* what, const char* remedy) const;

  const Instance& vk;
  VkDevice handle;
  Features features;
  // The default workgroup size, 64 or 256. The tiled matmul and attention shaders choose their own.
  uint32_t group_size;

 private:
  VkPhysicalDeviceMemoryProperties memory_;
  VkQueue queue_;
  std::mutex queue_mutex_;
  std::atomic<bool> lost_ = false;
  Cleanup cleanup_;
};

struct Buffer {
  Buffer(const Device& device, uint64_t size, Access access);

  VkBuffer handle;
  uint64_t size;
  // Null unless the host has access.
  uint8_t* mapped = nullptr;

 private:
  Cleanup cleanup_;
};

// A command buffer, which can be run any number of times between recordings.
class Commands {
 public:
  explicit Commands(Device& device);
  void begin();
  // Makes all earlier writes visible to later commands and to the host.
  void full_barrier();
  void end();
  void run() { device_.run(handle, fence_); }

  VkCommandBuffer handle;

 private:
  Device& device_;
  VkCommandPool pool_;
  VkFence fence_;
  Cleanup cleanup_;
};

}  // namespace depute::vulkan
