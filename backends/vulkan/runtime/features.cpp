#include "features.hpp"

#include <cstring>

namespace depute::vulkan {
namespace {

// From VK_KHR_cooperative_matrix, which Debian 12's headers lack.
constexpr auto kMatrixFeatures = VkStructureType(1000506000);
constexpr auto kMatrixProperties = VkStructureType(1000506001);
constexpr uint32_t kComponentFp16 = 0, kComponentFp32 = 1, kScopeSubgroup = 3;
struct MatrixProperties {
  VkStructureType sType;
  void* pNext;
  uint32_t m, n, k, a_type, b_type, c_type, result_type, saturates, scope;
};

uint32_t find_matrix_side(const Instance& vk, VkPhysicalDevice physical) {
  using List = VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, MatrixProperties*);
  const auto list = reinterpret_cast<List>(
      vk.GetInstanceProcAddr(vk.handle, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = 0, side = 0;
  if (!list || list(physical, &count, nullptr) != VK_SUCCESS) return 0;
  std::vector<MatrixProperties> shapes(count, vk_struct<MatrixProperties>(kMatrixProperties));
  if (list(physical, &count, shapes.data()) != VK_SUCCESS) return 0;
  for (const MatrixProperties& s : shapes) {
    const bool is_square = s.m == s.n && s.m == s.k && (s.m == 8 || s.m == 16);
    if (is_square && s.a_type == kComponentFp16 && s.b_type == kComponentFp16 &&
        s.c_type == kComponentFp32 && s.result_type == kComponentFp32 && !s.saturates &&
        s.scope == kScopeSubgroup) {
      side = std::max(side, s.m);
    }
  }
  return side;
}

template <class Struct>
Struct properties_of(const Instance& vk, VkPhysicalDevice physical, VkStructureType type) {
  auto found = vk_struct<Struct>(type);
  auto all = vk_struct<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
  all.pNext = &found;
  vk.GetPhysicalDeviceProperties2(physical, &all);
  return found;
}

}  // namespace

bool FeatureRequest::offers(const char* name) const {
  const auto named = [&](const auto& found) { return std::strcmp(found.extensionName, name) == 0; };
  return std::any_of(offered_.begin(), offered_.end(), named);
}

bool FeatureRequest::add_extension(const char* name) {
  if (!offers(name)) return false;
  extensions.push_back(name);
  return true;
}

template <class Struct>
void FeatureRequest::request(const char* extension, Struct& wanted, VkStructureType type) {
  if (!add_extension(extension)) return;
  wanted.sType = type;
  auto all = vk_struct<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  all.pNext = &wanted;
  vk_.GetPhysicalDeviceFeatures2(physical_, &all);
  wanted.pNext = chain;
  chain = &wanted;
}

FeatureRequest::FeatureRequest(const Instance& vk, VkPhysicalDevice physical)
    : vk_(vk),
      physical_(physical),
      offered_(enumerate<VkExtensionProperties>(vk.EnumerateDeviceExtensionProperties, physical,
                                                nullptr)) {
  // Vulkan requires this extension to be enabled on any device that has it.
  add_extension("VK_KHR_portability_subset");

  if (offers("VK_NV_shader_sm_builtins")) {
    features.cores =
        properties_of<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
            vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
            .shaderSMCount;
  }

  request("VK_EXT_subgroup_size_control", subgroups_,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
  const auto subgroup = properties_of<VkPhysicalDeviceSubgroupProperties>(
      vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  if (subgroups_.computeFullSubgroups && (subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
      (subgroup.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT)) {
    features.subgroup_size = subgroup.subgroupSize;
  }

  request("VK_KHR_shader_integer_dot_product", dot_,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR);
  features.integer_dot =
      dot_.shaderIntegerDotProduct &&
      properties_of<VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR>(
          vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR)
          .integerDotProduct4x8BitPackedSignedAccelerated;

  request("VK_KHR_cooperative_matrix", matrices_, kMatrixFeatures);
  if (!matrices_.sType) return;
  // The shaders load matrices only from shared memory, so these loads need no buffer bounds checks.
  matrices_.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  request("VK_KHR_shader_float16_int8", fp16_,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR);
  request("VK_KHR_vulkan_memory_model", memory_model_,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES_KHR);
  // With the memory model enabled, every shader's atomics also need its device scope feature.
  memory_model_.vulkanMemoryModel &= memory_model_.vulkanMemoryModelDeviceScope;
  if (matrices_.cooperativeMatrix && memory_model_.vulkanMemoryModel && features.subgroup_size &&
      fp16_.shaderFloat16) {
    features.matrix_side = find_matrix_side(vk, physical);
  }
}

}  // namespace depute::vulkan
