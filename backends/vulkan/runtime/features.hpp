// The optional device features for which some shaders have a faster variant.
#pragma once

#include "loader.hpp"

namespace depute::vulkan {

struct Features {
  // The subgroup size, or 0 unless the device supports subgroup shuffles and full subgroups.
  uint32_t subgroup_size = 0;
  // Whether 4 x int8 dot products are hardware accelerated. Emulation by the driver is no faster.
  bool integer_dot = false;
  // The side of the square cooperative matrices that multiply fp16 and add in fp32, or 0.
  uint32_t matrix_side = 0;
  // The number of streaming multiprocessors, which only NVIDIA's devices report, or 0.
  uint32_t cores = 0;
};

// Finds a device's features, and holds what vkCreateDevice needs to enable them.
class FeatureRequest {
 public:
  FeatureRequest(const Instance& vk, VkPhysicalDevice physical);
  FeatureRequest(const FeatureRequest&) = delete;

  Features features;
  std::vector<const char*> extensions;
  // The pNext chain of the features' structs.
  void* chain = nullptr;

 private:
  bool offers(const char* name) const;
  bool add_extension(const char* name);
  // If the device has the extension, fills in its struct and adds both to the request.
  template <class Struct>
  void request(const char* extension, Struct& wanted, VkStructureType type);

  // VkPhysicalDeviceCooperativeMatrixFeaturesKHR, which Debian 12's headers lack.
  struct MatrixFeatures {
    VkStructureType sType;
    void* pNext;
    VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
  };

  const Instance& vk_;
  const VkPhysicalDevice physical_;
  const std::vector<VkExtensionProperties> offered_;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups_{};
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot_{};
  VkPhysicalDeviceShaderFloat16Int8FeaturesKHR fp16_{};
  VkPhysicalDeviceVulkanMemoryModelFeaturesKHR memory_model_{};
  MatrixFeatures matrices_{};
};

}  // namespace depute::vulkan
