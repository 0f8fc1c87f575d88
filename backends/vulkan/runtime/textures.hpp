// A subgraph's textures. Textures with disjoint lifetimes share memory.
#pragma once

#include "plan.hpp"
#include "session.hpp"

namespace depute::vulkan {

class Textures {
 public:
  Textures(Session& session, const Blob& blob, const Plan& plan);
  VkDescriptorImageInfo descriptor(int32_t storage, bool written) const;
  // The image layout transitions that must precede a phase (a group of independent dispatches).
  std::vector<VkImageMemoryBarrier> transitions(uint32_t phase) const;

 private:
  const Plan& plan_;
  // Indexed by storage. The entries of storages that are buffers are null.
  std::vector<VkImage> images_;
  std::vector<VkImageView> views_;
  VkSampler sampler_ = VK_NULL_HANDLE;
  Cleanup cleanup_;
};

}  // namespace depute::vulkan
