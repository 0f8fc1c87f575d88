// A device with its one queue, and the things made from it that need no more than a device.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "loader.hpp"

namespace depute::vulkan {

// What a physical device offers.
struct Hardware {
  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties;
  uint32_t family, timestamp_bits;
  bool stores_halves;
};

// `wanted` is a device's number or a part of its name. If it is empty, the best that is fit for
// use.
Hardware choose_hardware(const Instance& vk, const std::string& wanted);

enum class Access { kDevice, kHostWrites, kHostReads };

class Device : public Hardware {
 public:
  // Modules share a device for as long as one of them is loaded and it is not lost.
  static std::shared_ptr<Device> open(const std::string& wanted);
  Device(const Instance& vk, const Hardware& hardware);

  // Makes a Vulkan object that lasts as long as `owner`.
  template <class Handle, class Info, class Create>
  Handle make(Cleanup& owner, Create create,
              void(VKAPI_PTR* destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
              const Info& info, const char* doing) const {
    Handle made;
    check(create(handle, &info, nullptr, &made), doing);
    owner.add([device = handle, destroy, made] { destroy(device, made, nullptr); });
    return made;
  }
  VkDeviceMemory allocate(Cleanup& owner, const VkMemoryRequirements& needs, Access access) const;
  // Submits and waits.
  void run(VkCommandBuffer commands, VkFence fence);
  // Rounds up to where any buffer binding may start.
  uint64_t align(uint64_t bytes) const;
  // Fails if the model needs more of something than the device has.
  void need(uint64_t amount, uint64_t limit, const char* what, const char* remedy) const;

  const Instance& vk;
  VkDevice handle;
  // Invocations in a workgroup: 64 or 256.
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
  // What follows, on the host too, sees all that came before.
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
