// The compute shaders, and the pipelines that are specialized from them for each dispatch.
#pragma once

#include "tuning.hpp"

namespace depute::vulkan {

// Binding and Parameters must match the declarations in shaders/operands.glsl.
enum Binding : uint32_t { kParameters, kOperands, kResult, kFault, kInputTexture, kResultTexture };

struct Parameters {
  uint32_t walks[kSlots + 1][kWalkWords];
  uint32_t divisors[kSlots + 1][kWalkWords];
  int64_t constants[kConstants];
  uint32_t shader_params[kShaderParams];
  uint32_t count;
};

struct Pipeline {
  std::shared_ptr<Device> device;
  Tuning tuning;
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout layout;
  VkPipeline handle;
  Cleanup cleanup;
};

class Pipelines {
 public:
  // The driver's pipeline cache is kept in `folder`, unless `folder` is empty.
  Pipelines(std::shared_ptr<Device> device, const std::string& folder);
  // Dispatches with the same shader and constants share a pipeline, even across models.
  std::shared_ptr<const Pipeline> get(const Blob& blob, const Dispatch& dispatch,
                                      const Features& features);
  // Writes the cache file if it has changed. A failure only logs a warning.
  void save(const depute_host* host);

 private:
  std::shared_ptr<Pipeline> compile(const Tuning& tuning, const std::vector<uint32_t>& constants,
                                    bool fp16);

  std::shared_ptr<Device> device_;
  std::string path_;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
  size_t saved_size_ = 0;
  Cleanup cleanup_;
};

}  // namespace depute::vulkan
