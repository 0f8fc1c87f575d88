// Stands between the backend and the system's Vulkan loader. It turns on the validation layers and
// logs what they say, counts calls, and makes the device fail or look smaller when a test asks.
// With the variables SPY_VENDOR and SPY_FAST_DOT, the device poses as one that gets other shaders.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

extern "C" {
// Counts.
long submissions, recordings, dispatches, barriers, allocations, allocated_bytes, copied_bytes,
    descriptor_writes, cache_bytes_read, widest_dispatch, texture_transitions;
// The bytes that submitted commands copied to or from memory that the host has mapped.
long host_bytes;
// Switches.
long out_of_memory, lost, no_devices, no_halves, no_indexing, no_barriers, small_limits;
}

namespace {

const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
    dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));

std::map<VkBuffer, VkDeviceMemory> memory_of;
std::map<VkDeviceMemory, bool> is_mapped;
std::map<VkCommandBuffer, long> host_bytes_of;

VkBool32 log_message(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                     const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  const char* path = std::getenv("SPY_LOG");
  FILE* log = std::fopen(path ? path : "/dev/stderr", "a");
  std::fprintf(log, "%s\n", data->pMessage);
  std::fclose(log);
  return VK_FALSE;
}

VkResult create_validated(const VkInstanceCreateInfo* given, const VkAllocationCallbacks*,
                          VkInstance* instance) {
  const auto sync = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  const VkValidationFeaturesEXT features{
      VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, 1, &sync, 0, nullptr};
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const char* extensions[] = {"VK_EXT_debug_utils", "VK_EXT_validation_features",
                              given->enabledExtensionCount ? *given->ppEnabledExtensionNames : ""};
  VkInstanceCreateInfo info = *given;
  info.pNext = &features;
  info.enabledLayerCount = 1;
  info.ppEnabledLayerNames = &layer;
  info.enabledExtensionCount += 2;
  info.ppEnabledExtensionNames = extensions;
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  if (const VkResult result = create(&info, nullptr, instance)) return result;
  const VkDebugUtilsMessengerCreateInfoEXT listen{
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      nullptr,
      0,
      VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
          VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
          VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      log_message,
      nullptr};
  VkDebugUtilsMessengerEXT messenger;
  return reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      find(*instance, "vkCreateDebugUtilsMessengerEXT"))(*instance, &listen, nullptr, &messenger);
}

}  // namespace

// Gives a lambda, which may call `real`, in place of a function.
#define WRAP(function, ...)                                          \
  if (std::strcmp(name, "vk" #function) == 0) {                      \
    static PFN_vk##function real;                                    \
    real = reinterpret_cast<PFN_vk##function>(find(instance, name)); \
    const PFN_vk##function wrapper = __VA_ARGS__;                    \
    return reinterpret_cast<PFN_vkVoidFunction>(wrapper);            \
  }
#define COUNT(function, count) WRAP(function, [](auto... all) { return ++count, real(all...); })

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  if (std::strcmp(name, "vkCreateInstance") == 0) {
    return reinterpret_cast<PFN_vkVoidFunction>(create_validated);
  }
  WRAP(BeginCommandBuffer, [](auto commands, auto info) {
    return ++recordings, host_bytes_of[commands] = 0, real(commands, info);
  })
  WRAP(BindBufferMemory, [](auto device, auto buffer, auto memory, auto offset) {
    return memory_of[buffer] = memory, real(device, buffer, memory, offset);
  })
  WRAP(MapMemory, [](auto device, auto memory, auto... rest) {
    return is_mapped[memory] = true, real(device, memory, rest...);
  })
  WRAP(FreeMemory, [](auto device, auto memory, auto allocator) {
    is_mapped.erase(memory), real(device, memory, allocator);
  })
  COUNT(UpdateDescriptorSets, descriptor_writes)
  WRAP(QueueSubmit, [](auto queue, auto count, auto submits, auto fence) {
    ++submissions;
    host_bytes += host_bytes_of[*submits->pCommandBuffers];
    return lost ? VK_ERROR_DEVICE_LOST : real(queue, count, submits, fence);
  })
  WRAP(CmdDispatch, [](auto commands, auto x, auto... rest) {
    ++dispatches;
    if (x > widest_dispatch) widest_dispatch = x;
    real(commands, x, rest...);
  })
  WRAP(CmdPipelineBarrier, [](auto commands, auto from, auto to, auto flags, auto a, auto memory,
                              auto b, auto buffers, auto count, auto images) {
    const bool between_dispatches = to == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    barriers += between_dispatches;
    texture_transitions += count;
    if (no_barriers && between_dispatches) return;
    real(commands, from, to, flags, a, memory, b, buffers, count, images);
  })
  WRAP(CmdCopyBuffer, [](auto commands, auto from, auto to, auto count, auto regions) {
    const bool is_with_host = is_mapped.count(memory_of[from]) || is_mapped.count(memory_of[to]);
    for (uint32_t i = 0; i < count; ++i) {
      copied_bytes += regions[i].size;
      if (is_with_host) host_bytes_of[commands] += regions[i].size;
    }
    real(commands, from, to, count, regions);
  })
  WRAP(AllocateMemory, [](auto device, auto info, auto... rest) {
    ++allocations;
    allocated_bytes += info->allocationSize;
    return out_of_memory ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real(device, info, rest...);
  })
  WRAP(CreatePipelineCache, [](auto device, auto info, auto... rest) {
    cache_bytes_read += info->initialDataSize;
    return real(device, info, rest...);
  })
  WRAP(EnumeratePhysicalDevices, [](auto of, auto count, auto devices) {
    return no_devices ? (*count = 0, VK_SUCCESS) : real(of, count, devices);
  })
  WRAP(GetPhysicalDeviceFeatures2, [](auto device, auto all) {
    real(device, all);
    if (no_indexing) all->features.shaderStorageBufferArrayDynamicIndexing = VK_FALSE;
    auto* halves = static_cast<VkPhysicalDevice16BitStorageFeatures*>(all->pNext);
    if (no_halves && halves->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES) {
      halves->storageBuffer16BitAccess = VK_FALSE;
    }
  })
  WRAP(GetPhysicalDeviceProperties2, [](auto device, auto all) {
    real(device, all);
    auto* dot = static_cast<VkPhysicalDeviceShaderIntegerDotProductProperties*>(all->pNext);
    if (dot->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES) {
      dot->integerDotProduct4x8BitPackedSignedAccelerated = std::getenv("SPY_FAST_DOT") != nullptr;
    }
  })
  WRAP(GetPhysicalDeviceProperties, [](auto device, auto properties) {
    real(device, properties);
    if (const char* id = std::getenv("SPY_VENDOR"))
      properties->vendorID = std::stoi(id, nullptr, 0);
    if (!small_limits) return;
    properties->limits.maxComputeWorkGroupInvocations = 128;
    properties->limits.maxComputeWorkGroupCount[0] = 7;
    properties->limits.maxStorageBufferRange = 1 << 20;
    properties->limits.maxImageDimension3D = 256;
    properties->limits.minStorageBufferOffsetAlignment = 256;
  })
  return find(instance, name);
}
