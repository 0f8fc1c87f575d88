// A partition's textures. Those whose lifetimes do not meet share memory.
#pragma once

#include "plan.hpp"
#include "session.hpp"

namespace depute::vulkan {

class Textures {
 public:
  Textures(Session& session, const Blob& blob, const Plan& plan);
  VkDescriptorImageInfo descriptor(int32_t storage, bool written) const;
  // The changes of image layout that must come before a phase.
  std::vector<VkImageMemoryBarrier> transitions(uint32_t phase) const;

 private:
  const Plan& plan_;
  // By storage, and null for buffers.
  std::vector<VkImage> images_;
  std::vector<VkImageView> views_;
  VkSampler sampler_ = VK_NULL_HANDLE;
  Cleanup cleanup_;
};

}  // namespace depute::vulkan
