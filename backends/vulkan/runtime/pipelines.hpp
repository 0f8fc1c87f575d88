// The shaders, and the pipelines that steps specialize from them.
#pragma once

#include "blob.hpp"
#include "device.hpp"

namespace depute::vulkan {

// These two are as in shaders/operands.glsl.
enum Binding : uint32_t { kParameters, kOperands, kResult, kFault, kInputTexture, kResultTexture };

struct Parameters {
  uint32_t walks[kSlots + 1][kWalkWords];
  int64_t constants[kConstants];
  uint32_t own[kOwnWords];
  uint32_t count;
};

struct Shader {
  const char* name;
  // For results in words, and in halves.
  depute_bytes code[2];
  enum : uint32_t { kTiled = 1, kChecksIndices = 2, kReadsTexture = 4, kWritesTexture = 8 };
  uint32_t traits;
};

struct Pipeline {
  std::shared_ptr<Device> device;
  const Shader* shader;
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout layout;
  VkPipeline handle;
  Cleanup cleanup;
};

class Pipelines {
 public:
  // What the driver compiles is kept in `folder`, unless that is empty.
  Pipelines(std::shared_ptr<Device> device, const std::string& folder);
  // Equal steps share one, across modules too.
  std::shared_ptr<const Pipeline> get(const Blob& blob, const Step& step);
  // Writes the cache if it has grown. A cache is only a help, so failure is a warning.
  void save(const depute_host* host);

 private:
  std::shared_ptr<Pipeline> compile(const Shader& shader, const std::vector<uint32_t>& constants,
                                    bool halves);

  std::shared_ptr<Device> device_;
  std::string path_;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
  size_t saved_size_ = 0;
  Cleanup cleanup_;
};

}  // namespace depute::vulkan
