// A buffer that the runtime or the application holds, for a tensor that stays on the device.
#pragma once

#include <cstring>

#include "session.hpp"
// This comes second, since session.hpp configures Vulkan's header.
#include "depute_vulkan.h"

namespace depute::vulkan {

class TensorBuffer : public depute_vulkan_buffer {
 public:
  TensorBuffer(Session& session, size_t size)
      : owner(session.device), memory_(*owner, checked(session, size), Access::kDevice) {
    static_cast<depute_vulkan_buffer&>(*this) = {owner->vk.handle, owner->physical, owner->handle,
                                                 owner->family, memory_.handle};
  }

  void upload(const void* from, size_t size) {
    if (size == 0) return;
    const std::lock_guard lock(mutex_);
    std::memcpy(staging().mapped, from, size);
    copy(staging().handle, buffer, size);
  }

  void download(void* to, size_t size) {
    if (size == 0) return;
    const std::lock_guard lock(mutex_);
    copy(buffer, staging().handle, size);
    std::memcpy(to, staging().mapped, size);
  }

  const std::shared_ptr<Device> owner;
  // A unique id. A later buffer may reuse this one's address or Vulkan handle, but not its number.
  const uint64_t number = ++count_;

 private:
  static size_t checked(const Session& session, size_t size) {
    check_memory(session.host, size, "a tensor on the device");
    return size;
  }

  const Buffer& staging() {
    return staging_ ? *staging_ : staging_.emplace(*owner, memory_.size, Access::kHostReads);
  }

  void copy(VkBuffer from, VkBuffer to, size_t size) {
    Commands& commands = commands_ ? *commands_ : commands_.emplace(*owner);
    const VkBufferCopy region{0, 0, size};
    commands.begin();
    owner->vk.CmdCopyBuffer(commands.handle, from, to, 1, &region);
    commands.end();
    commands.run();
  }

  static inline std::atomic<uint64_t> count_{0};
  const Buffer memory_;
  // Guards `staging_` and `commands_`, since several loaded models may read one buffer at once.
  std::mutex mutex_;
  std::optional<Buffer> staging_;
  std::optional<Commands> commands_;
};

}  // namespace depute::vulkan
