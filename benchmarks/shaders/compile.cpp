// Compiles each dispatch of some blobs as the plugin would, and prints the driver's report on it.
// It is built from the plugin's sources, so shader variants and tile sizes match a real run.
//
// Usage: compile BLOB...
#include <cstdio>
#include <fstream>
#include <iterator>

#include "pipelines.hpp"

using namespace depute::vulkan;

namespace {

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* given,
                       const VkAllocationCallbacks* allocator, VkDevice* device) {
  const auto* names = given->ppEnabledExtensionNames;
  std::vector<const char*> extensions(names, names + given->enabledExtensionCount);
  extensions.push_back("VK_KHR_pipeline_executable_properties");
  auto reports = vk_struct<VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
  reports.pipelineExecutableInfo = VK_TRUE;
  reports.pNext = const_cast<void*>(given->pNext);
  VkDeviceCreateInfo info = *given;
  info.pNext = &reports;
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  return instance().CreateDevice(physical, &info, allocator, device);
}

VkResult create_pipeline(VkDevice device, VkPipelineCache cache, uint32_t,
                         const VkComputePipelineCreateInfo* given,
                         const VkAllocationCallbacks* allocator, VkPipeline* pipeline) {
  VkComputePipelineCreateInfo info = *given;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  return instance().CreateComputePipelines(device, cache, 1, &info, allocator, pipeline);
}

#define FIND(name) \
  reinterpret_cast<PFN_vk##name>(instance().GetInstanceProcAddr(instance().handle, "vk" #name))

void report(const Pipeline& pipeline) {
  auto which =
      vk_struct<VkPipelineExecutableInfoKHR>(VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR);
  which.pipeline = pipeline.handle;
  const VkDevice device = pipeline.device->handle;
  uint32_t count = 100;
  std::vector statistics(count, vk_struct<VkPipelineExecutableStatisticKHR>(
                                    VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR));
  check(FIND(GetPipelineExecutableStatisticsKHR)(device, &which, &count, statistics.data()),
        "reading statistics");
  statistics.resize(count);
  for (const auto& [type, next, name, description, format, value] : statistics) {
    const bool is_real = format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR;
    std::printf("@statistic %s=%f\n", name, is_real ? value.f64 : double(value.u64));
  }

  count = 8;
  std::vector<std::string> texts(count, std::string(16 << 20, 0));
  std::vector forms(count, vk_struct<VkPipelineExecutableInternalRepresentationKHR>(
                               VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR));
  for (uint32_t i = 0; i < count; ++i) {
    forms[i].dataSize = texts[i].size();
    forms[i].pData = texts[i].data();
  }
  check(FIND(GetPipelineExecutableInternalRepresentationsKHR)(device, &which, &count, forms.data()),
        "reading the assembly");
  // The driver's last internal representation is the GPU's assembly.
  if (count) std::printf("@assembly\n%s\n", texts[count - 1].c_str());
}

}  // namespace

int main(int count, char** paths) try {
  Instance vk = instance();
  vk.CreateDevice = create_device;
  vk.CreateComputePipelines = create_pipeline;
  const auto device = std::make_shared<Device>(vk, choose_hardware(vk, ""));
  Pipelines pipelines(device, "");
  for (int i = 1; i < count; ++i) {
    std::ifstream file(paths[i], std::ios::binary);
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    const Blob blob({bytes.data(), bytes.size()});
    for (const Dispatch& dispatch : blob.dispatches) {
      const auto pipeline = pipelines.get(blob, dispatch, device->features);
      std::printf("@dispatch %d,%s\n", i - 1, pipeline->tuning.shader->label);
      report(*pipeline);
    }
  }
} catch (const depute::Failure& failure) {
  std::fprintf(stderr, "%s\n", failure.message.c_str());
  return 1;
}
