// A subgraph's textures. Textures with disjoint lifetimes share memory.
#pragma once

#include "plan.hpp"
#include "session.hpp"

namespace depute::vulkan {

constexpr VkImageSubresourceRange kWholeImage = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

// Vulkan guarantees that both formats can be sampled and stored.
inline VkFormat format_of(const Storage& storage) {
  return storage.type == kF16 ? VK_FORMAT_R16G16B16A16_SFLOAT : VK_FORMAT_R32G32B32A32_SFLOAT;
}

class Textures {
 public:
  Textures(Session& session, const Blob& blob, const Plan& plan)
      : plan_(plan), images_(blob.storages.size()), views_(images_.size()) {
    const Device& device = *session.device;
    const Instance& vk = device.vk;
    const char* doing = "making a texture";
    VkMemoryRequirements all{0, 1, ~0u};
    std::vector<uint64_t> sizes(images_.size()), offsets(images_.size());
    for (size_t i = 0; i < images_.size(); ++i) {
      const Storage& storage = blob.storages[i];
      if (storage.role != Role::kTexture) continue;
      const auto& extent = storage.extent;
      device.check_limit(*std::max_element(extent.begin(), extent.end()),
                         device.properties.limits.maxImageDimension3D, "texels on a texture's side",
                         "Export it with textures=False");
      auto info = vk_struct<VkImageCreateInfo>(VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO);
      info.imageType = VK_IMAGE_TYPE_3D;
      info.format = format_of(storage);
      info.extent = {extent[0], extent[1], extent[2]};
      info.mipLevels = info.arrayLayers = 1;
      info.samples = VK_SAMPLE_COUNT_1_BIT;
      info.usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT;
      images_[i] = device.make(cleanup_, vk.CreateImage, vk.DestroyImage, info, doing);
      VkMemoryRequirements requirements;
      vk.GetImageMemoryRequirements(device.handle, images_[i], &requirements);
      sizes[i] = requirements.size;
      all.alignment = std::max(all.alignment, requirements.alignment);
      all.memoryTypeBits &= requirements.memoryTypeBits;
    }
    for (uint64_t& size : sizes) size = (size + all.alignment - 1) / all.alignment * all.alignment;
    if ((all.size = plan.pack(sizes, offsets)) == 0) return;
    session.count_memory(all.size);

    const VkDeviceMemory memory = device.allocate(cleanup_, all, Access::kDevice);
    for (size_t i = 0; i < images_.size(); ++i) {
      if (!images_[i]) continue;
      check(vk.BindImageMemory(device.handle, images_[i], memory, offsets[i]), doing);
      auto info = vk_struct<VkImageViewCreateInfo>(VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO);
      info.image = images_[i];
      info.viewType = VK_IMAGE_VIEW_TYPE_3D;
      info.format = format_of(blob.storages[i]);
      info.subresourceRange = kWholeImage;
      views_[i] = device.make(cleanup_, vk.CreateImageView, vk.DestroyImageView, info, doing);
    }
    const auto nearest = vk_struct<VkSamplerCreateInfo>(VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO);
    sampler_ = device.make(cleanup_, vk.CreateSampler, vk.DestroySampler, nearest, doing);
  }

  VkDescriptorImageInfo descriptor(int32_t storage, bool written) const {
    return {sampler_, views_[storage],
            written ? VK_IMAGE_LAYOUT_GENERAL : VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL};
  }

  // The image layout transitions that must precede a phase (a group of independent dispatches).
  std::vector<VkImageMemoryBarrier> transitions(uint32_t phase) const {
    std::vector<VkImageMemoryBarrier> barriers;
    for (size_t i = 0; i < images_.size(); ++i) {
      // A texture is written in its first phase, which discards old contents, and then only read.
      const auto [first, last] = plan_.lifetimes[i];
      const bool written = phase == first;
      if (!images_[i] || !(written || (phase == first + 1 && phase <= last))) continue;
      auto barrier = vk_struct<VkImageMemoryBarrier>(VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER);
      barrier.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT;
      barrier.dstAccessMask = written ? VK_ACCESS_SHADER_WRITE_BIT : VK_ACCESS_SHADER_READ_BIT;
      barrier.oldLayout = written ? VK_IMAGE_LAYOUT_UNDEFINED : VK_IMAGE_LAYOUT_GENERAL;
      barrier.newLayout = descriptor(i, written).imageLayout;
      barrier.srcQueueFamilyIndex = barrier.dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED;
      barrier.image = images_[i];
      barrier.subresourceRange = kWholeImage;
      barriers.push_back(barrier);
    }
    return barriers;
  }

 private:
  const Plan& plan_;
  // Indexed by storage. The entries of storages that are buffers are null.
  std::vector<VkImage> images_;
  std::vector<VkImageView> views_;
  VkSampler sampler_ = VK_NULL_HANDLE;
  Cleanup cleanup_;
};

}  // namespace depute::vulkan
