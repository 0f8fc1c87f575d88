#include "device.hpp"

#include <map>

#include "blob.hpp"

namespace depute::vulkan {
namespace {

// On a discrete GPU, prefer a compute queue without graphics. On an H100, such a queue lets each
// multiprocessor run more workgroups that use shared memory.
bool choose_queue(const Instance& vk, Hardware& hardware) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      vk.GetPhysicalDeviceQueueFamilyProperties, hardware.physical);
  const bool is_discrete = hardware.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  for (const VkQueueFlags avoided : {is_discrete ? +VK_QUEUE_GRAPHICS_BIT : 0, 0}) {
    for (uint32_t i = 0; i < families.size(); ++i) {
      const VkQueueFlags flags = families[i].queueFlags;
      if (!(flags & VK_QUEUE_COMPUTE_BIT) || (flags & avoided)) continue;
      hardware.family = i;
      hardware.timestamp_bits = families[i].timestampValidBits;
      return true;
    }
  }
  return false;
}

// Fills in `hardware`. Returns the required feature that the device lacks, or null.
const char* inspect_hardware(const Instance& vk, Hardware& hardware) {
  vk.GetPhysicalDeviceProperties(hardware.physical, &hardware.properties);
  if (hardware.properties.apiVersion < VK_API_VERSION_1_1) return "Vulkan 1.1";
  auto fp16 = vk_struct<VkPhysicalDevice16BitStorageFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
  auto all = vk_struct<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  all.pNext = &fp16;
  vk.GetPhysicalDeviceFeatures2(hardware.physical, &all);
  hardware.stores_fp16 = fp16.storageBuffer16BitAccess;
  if (!all.features.robustBufferAccess) return "robustBufferAccess";
  if (!all.features.shaderStorageBufferArrayDynamicIndexing) {
    return "shaderStorageBufferArrayDynamicIndexing";
  }
  if (hardware.properties.limits.maxPerStageDescriptorStorageBuffers < kSlots + 2) {
    return "10 storage buffers for a shader";
  }
  return choose_queue(vk, hardware) ? nullptr : "a compute queue";
}

int preference(const Hardware& hardware) {
  const VkPhysicalDeviceType type = hardware.properties.deviceType;
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return 3;
  return type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 2 : type != VK_PHYSICAL_DEVICE_TYPE_CPU;
}

std::string lowercase(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

}  // namespace

Hardware choose_hardware(const Instance& vk, const std::string& wanted) {
  const bool by_number = !wanted.empty() && wanted.find_first_not_of("0123456789") == wanted.npos;
  std::optional<Hardware> best;
  std::string listing;
  int count = 0;
  for (auto physical : enumerate<VkPhysicalDevice>(vk.EnumeratePhysicalDevices, vk.handle)) {
    Hardware hardware{physical, {}, 0, 0, false};
    const char* lacks = inspect_hardware(vk, hardware);
    const std::string number = std::to_string(count++), name = hardware.properties.deviceName;
    listing += (count > 1 ? "; " : "") + number + " is " + name;
    if (lacks) listing += std::string(", which lacks ") + lacks;
    const bool named =
        by_number ? wanted == number : lowercase(name).find(lowercase(wanted)) != name.npos;
    if (named && !lacks && (!best || preference(hardware) > preference(*best))) best = hardware;
  }
  if (best) return *best;
  if (count == 0) {
    fail(DEPUTE_UNAVAILABLE, "there is no Vulkan device. Install the GPU's driver, or ",
         "mesa-vulkan-drivers for a device in software");
  }
  if (wanted.empty()) {
    fail(DEPUTE_UNAVAILABLE, "no Vulkan device is usable: ", listing, ". Update the driver");
  }
  fail(DEPUTE_INVALID_ARGUMENT, "the option device is \"", wanted,
       "\", but no usable Vulkan device has that number or name: ", listing);
}

Devices usable_devices() {
  const Instance& vk = instance();
  Devices found;
  int number = 0;
  for (auto physical : enumerate<VkPhysicalDevice>(vk.EnumeratePhysicalDevices, vk.handle)) {
    Hardware hardware{physical, {}, 0, 0, false};
    if (!inspect_hardware(vk, hardware))
      found.emplace_back(std::to_string(number), hardware.properties.deviceName);
    ++number;
  }
  return found;
}

std::shared_ptr<Device> Device::open(const std::string& wanted) {
  static std::mutex mutex;
  static std::map<std::pair<const Instance*, VkPhysicalDevice>, std::weak_ptr<Device>> opened;
  const Instance& vk = instance();
  const std::lock_guard lock(mutex);
  const Hardware hardware = choose_hardware(vk, wanted);
  std::weak_ptr<Device>& known = opened[{&vk, hardware.physical}];
  std::shared_ptr<Device> device = known.lock();
  if (!device || device->lost_) known = device = std::make_shared<Device>(vk, hardware);
  return device;
}

Device::Device(const Instance& vk, const Hardware& hardware) : Hardware(hardware), vk(vk) {
  const float priority = 1;
  auto queue = vk_struct<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue.queueFamilyIndex = family;
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  auto fp16 = vk_struct<VkPhysicalDevice16BitStorageFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
  fp16.storageBuffer16BitAccess = stores_fp16;
  const FeatureRequest request(vk, physical);
  features = request.features;
  fp16.pNext = request.chain;
  VkPhysicalDeviceFeatures required{};
  // The addresses that a blob computes are not validated, so the device must bounds-check them.
  required.robustBufferAccess = VK_TRUE;
  required.shaderStorageBufferArrayDynamicIndexing = VK_TRUE;
  auto info = vk_struct<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = &fp16;
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.pEnabledFeatures = &required;
  info.enabledExtensionCount = request.extensions.size();
  info.ppEnabledExtensionNames = request.extensions.data();
  check(vk.CreateDevice(physical, &info, nullptr, &handle), "opening the device");
  cleanup_.add([&vk, device = handle] { vk.DestroyDevice(device, nullptr); });
  vk.GetDeviceQueue(handle, family, 0, &queue_);
  vk.GetPhysicalDeviceMemoryProperties(physical, &memory_);
  // A workgroup near the device's limit would leave too few registers for each invocation.
  const VkPhysicalDeviceLimits& limits = properties.limits;
  const bool large_limit = limits.maxComputeWorkGroupInvocations >= 1024;
  group_size = large_limit && limits.maxComputeWorkGroupSize[0] >= 256 ? 256 : 64;
}

VkDeviceMemory Device::allocate(Cleanup& owner, const VkMemoryRequirements& requirements,
                                Access access) const {
  constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkFlags required = access == Access::kDevice ? kLocal : kMapped;
  const VkFlags preferred =
      access == Access::kHostReads ? +VK_MEMORY_PROPERTY_HOST_CACHED_BIT : kLocal;
  auto info = vk_struct<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
  info.allocationSize = requirements.size;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const VkFlags flags : {required | preferred, required}) {
    for (uint32_t& type = info.memoryTypeIndex = 0; type < memory_.memoryTypeCount; ++type) {
      const VkMemoryType& kind = memory_.memoryTypes[type];
      if (!(requirements.memoryTypeBits >> type & 1) || (kind.propertyFlags & flags) != flags ||
          requirements.size > memory_.memoryHeaps[kind.heapIndex].size) {
        continue;
      }
      VkDeviceMemory memory;
      if ((result = vk.AllocateMemory(handle, &info, nullptr, &memory)) != VK_SUCCESS) continue;
      owner.add([this, memory] { vk.FreeMemory(handle, memory, nullptr); });
      return memory;
    }
  }
  check(result, ("allocating " + std::to_string(requirements.size) + " bytes").c_str());
  return VK_NULL_HANDLE;
}

void Device::run(VkCommandBuffer commands, VkFence fence) {
  auto info = vk_struct<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.commandBufferCount = 1;
  info.pCommandBuffers = &commands;
  VkResult result = lost_ ? VK_ERROR_DEVICE_LOST : vk.ResetFences(handle, 1, &fence);
  if (result == VK_SUCCESS) {
    const std::lock_guard lock(queue_mutex_);
    result = vk.QueueSubmit(queue_, 1, &info, fence);
  }
  if (result == VK_SUCCESS) result = vk.WaitForFences(handle, 1, &fence, VK_TRUE, UINT64_MAX);
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  check(result, "running commands");
}

uint64_t Device::align(uint64_t bytes) const {
  const uint64_t unit = std::max<uint64_t>(properties.limits.minStorageBufferOffsetAlignment, 16);
  return (bytes + unit - 1) / unit * unit;
}

void Device::check_limit(uint64_t amount, uint64_t limit, const char* what,
                         const char* remedy) const {
  if (amount <= limit) return;
  fail(DEPUTE_UNAVAILABLE, "the model needs ", amount, " ", what, ", but ", properties.deviceName,
       " allows ", limit, ". ", remedy);
}

Buffer::Buffer(const Device& device, uint64_t size, Access access) : size(size) {
  const Instance& vk = device.vk;
  auto info = vk_struct<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = std::max<uint64_t>(size, 16);
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (access == Access::kHostWrites) info.usage |= VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
  handle = device.make(cleanup_, vk.CreateBuffer, vk.DestroyBuffer, info, "making a buffer");
  VkMemoryRequirements requirements;
  vk.GetBufferMemoryRequirements(device.handle, handle, &requirements);
  const VkDeviceMemory memory = device.allocate(cleanup_, requirements, access);
  check(vk.BindBufferMemory(device.handle, handle, memory, 0), "binding a buffer");
  if (access == Access::kDevice) return;
  void* data;
  check(vk.MapMemory(device.handle, memory, 0, VK_WHOLE_SIZE, 0, &data), "mapping a buffer");
  mapped = static_cast<uint8_t*>(data);
}

Commands::Commands(Device& device) : device_(device) {
  const Instance& vk = device.vk;
  const char* doing = "making a command buffer";
  auto pool = vk_struct<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
  pool.queueFamilyIndex = device.family;
  pool_ = device.make(cleanup_, vk.CreateCommandPool, vk.DestroyCommandPool, pool, doing);
  auto info =
      vk_struct<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
  info.commandPool = pool_;
  info.commandBufferCount = 1;
  check(vk.AllocateCommandBuffers(device.handle, &info, &handle), doing);
  const auto fence = vk_struct<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO);
  fence_ = device.make(cleanup_, vk.CreateFence, vk.DestroyFence, fence, doing);
}

void Commands::begin() {
  const auto info =
      vk_struct<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
  check(device_.vk.ResetCommandPool(device_.handle, pool_, 0), "recording commands");
  check(device_.vk.BeginCommandBuffer(handle, &info), "recording commands");
}

void Commands::full_barrier() {
  constexpr VkFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  auto barrier = vk_struct<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  barrier.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  barrier.dstAccessMask = barrier.srcAccessMask | VK_ACCESS_SHADER_READ_BIT |
                          VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
  device_.vk.CmdPipelineBarrier(handle, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                &barrier, 0, nullptr, 0, nullptr);
}

void Commands::end() {
  full_barrier();
  check(device_.vk.EndCommandBuffer(handle), "recording commands");
}

}  // namespace depute::vulkan
