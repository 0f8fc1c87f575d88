// Vulkan's functions, found at run time so that the plugin also loads on machines without Vulkan.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#include <functional>

#include "depute/backend.hpp"

namespace depute::vulkan {

// clang-format off
#define DEPUTE_VULKAN_FUNCTIONS(X)                                                                 \
  X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceFeatures2)         \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties)                   \
  X(EnumerateDeviceExtensionProperties) X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue)         \
  X(QueueSubmit) X(AllocateMemory) X(FreeMemory) X(MapMemory) X(CreateBuffer) X(DestroyBuffer)     \
  X(GetBufferMemoryRequirements) X(BindBufferMemory) X(CreateImage) X(DestroyImage)                \
  X(GetImageMemoryRequirements) X(BindImageMemory) X(CreateImageView) X(DestroyImageView)          \
  X(CreateSampler) X(DestroySampler) X(CreateShaderModule) X(DestroyShaderModule)                  \
  X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData)                           \
  X(CreateComputePipelines) X(DestroyPipeline) X(CreatePipelineLayout) X(DestroyPipelineLayout)    \
  X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreateDescriptorPool)               \
  X(DestroyDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets)                       \
  X(CreateCommandPool) X(DestroyCommandPool) X(ResetCommandPool) X(AllocateCommandBuffers)         \
  X(BeginCommandBuffer) X(EndCommandBuffer) X(CreateFence) X(DestroyFence) X(ResetFences)          \
  X(WaitForFences) X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults)                   \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CmdBindPipeline) X(CmdBindDescriptorSets)            \
  X(CmdDispatch) X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdFillBuffer) X(CmdPushConstants)   \
  X(GetPhysicalDeviceProperties2) X(GetInstanceProcAddr)
// clang-format on

struct Instance {
  VkInstance handle;
#define DEPUTE_DECLARE(name) PFN_vk##name name;
  DEPUTE_VULKAN_FUNCTIONS(DEPUTE_DECLARE)
#undef DEPUTE_DECLARE
};

// Returns the instance of the loader in DEPUTE_VULKAN_LOADER, or else of the system's loader. The
// instance lasts as long as the process, since many drivers do not survive being unloaded.
const Instance& instance();

// Turns a VkResult error into advice for the user. `doing` completes "while ...".
void check(VkResult result, const char* doing);

// A Vulkan struct with only its type set.
template <class Struct>
Struct vk_struct(VkStructureType type) {
  Struct created{};
  created.sType = type;
  return created;
}

// Calls a Vulkan enumeration function twice: for the count, and then for the items.
template <class Item, class Function, class... Arguments>
std::vector<Item> enumerate(Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

// Runs its actions, last first, when it is destroyed.
class Cleanup {
 public:
  Cleanup() = default;
  Cleanup(const Cleanup&) = delete;
  ~Cleanup() {
    for (size_t i = actions_.size(); i-- > 0;) actions_[i]();
  }
  void add(std::function<void()> action) { actions_.push_back(std::move(action)); }

 private:
  std::vector<std::function<void()>> actions_;
};

}  // namespace depute::vulkan
