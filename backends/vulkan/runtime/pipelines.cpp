#include "pipelines.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <tuple>

#include "depute/system.hpp"
#include "shader_checks.hpp"

namespace depute::vulkan {
namespace {

void check_textures(const Shader& shader, const Dispatch& dispatch) {
  check_blob(!(shader.traits & Shader::kReadsTexture) == (dispatch.input_texture == kNone) &&
                 !(shader.traits & Shader::kWritesTexture) == (dispatch.result_texture == kNone),
             "a dispatch's textures are not those of its shader");
}

// Returns a dispatch's specialization constants, indexed by the shaders' constant_id.
std::vector<uint32_t> specialization(const Tuning& tuning, const Blob& blob,
                                     const Dispatch& dispatch) {
  uint32_t types = 0, ranks = 0;
  for (size_t slot = 0; slot < dispatch.operands.size(); ++slot) {
    types |= uint32_t{blob.type_of(dispatch.operands[slot])} << 4 * slot;
    ranks |= dispatch.operands[slot].numbers.size() / 2 << 4 * slot;
  }
  const uint32_t rank = dispatch.result.numbers.size() / 2, length = dispatch.code.size();
  std::vector<uint32_t> constants = {tuning.group_size,
                                     types,
                                     ranks,
                                     blob.type_of(dispatch.result),
                                     rank,
                                     dispatch.first_slot,
                                     length,
                                     dispatch.result_register};
  for (const auto& [list, size] :
       {std::pair{dispatch.code, kCodes}, {dispatch.options, kOptions}}) {
    constants.insert(constants.end(), list.begin(), list.end());
    constants.insert(constants.end(), size - list.size(), 0);
  }
  constants.insert(constants.end(), tuning.constants.begin(), tuning.constants.end());
  return constants;
}

}  // namespace

Pipelines::Pipelines(std::shared_ptr<Device> device, const std::string& folder)
    : device_(std::move(device)) {
  if (folder.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directory(os::path_of(folder), ignored);
  // Some drivers crash on a foreign or damaged cache, so name it by driver and end it with a CRC.
  const VkPhysicalDeviceProperties& about = device_->properties;
  std::ostringstream path;
  path << folder << "/vulkan" << std::hex;
  for (const uint32_t id : {about.vendorID, about.deviceID, about.driverVersion,
                            crc32(about.pipelineCacheUUID, VK_UUID_SIZE)}) {
    path << '-' << id;
  }
  path_ = path.str() + ".cache";
  std::ostringstream contents;
  contents << std::ifstream(os::path_of(path_), std::ios::binary).rdbuf();
  const std::string file = contents.str();
  auto info = vk_struct<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  if (file.size() > 4) {
    const uint32_t checksum = crc32(file.data(), file.size() - 4);
    if (std::memcmp(&checksum, &file[file.size() - 4], 4) == 0) saved_size_ = file.size() - 4;
  }
  info.initialDataSize = saved_size_;
  info.pInitialData = file.data();
  const Instance& vk = device_->vk;
  cache_ = device_->make(cleanup_, vk.CreatePipelineCache, vk.DestroyPipelineCache, info,
                         "reading the pipeline cache");
}

void Pipelines::save(const depute_host* host) {
  const auto fetch = device_->vk.GetPipelineCacheData;
  size_t size = 0;
  if (!cache_ || fetch(device_->handle, cache_, &size, nullptr) || size == saved_size_) return;
  std::string data(size, 0);
  if (fetch(device_->handle, cache_, &size, data.data()) != VK_SUCCESS) return;
  const uint32_t checksum = crc32(data.data(), saved_size_ = size);
  data.replace(size, data.npos, reinterpret_cast<const char*>(&checksum), 4);
  const auto temporary = os::path_of(path_ + "." + std::to_string(std::random_device()()));
  std::error_code error;
  std::ofstream file(temporary, std::ios::binary);
  // Only the file's owner may read or change the compiled shaders.
  std::filesystem::permissions(temporary, std::filesystem::perms(0600), error);
  file.write(data.data(), size + 4);
  file.close();
  error.assign(file ? 0 : errno, std::generic_category());
  if (file) std::filesystem::rename(temporary, os::path_of(path_), error);
  if (file && !error) return;
  const std::string why = "cannot write the pipeline cache " + path_ + ": " + error.message();
  std::filesystem::remove(temporary, error);
  host->log(host, DEPUTE_LOG_WARNING, why.c_str());
}

std::shared_ptr<const Pipeline> Pipelines::get(const Blob& blob, const Dispatch& dispatch,
                                               const Features& features) {
  using Key = std::tuple<const Device*, const Shader*, std::vector<uint32_t>, std::string>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<Pipeline>> alive;
  const Tuning tuning = tune(*device_, features, blob, dispatch);
  check_textures(*tuning.shader, dispatch);
  check_options(dispatch);
  const auto constants = specialization(tuning, blob, dispatch);
  const Key key{device_.get(), tuning.shader, constants, path_};
  const std::lock_guard lock(mutex);
  if (auto known = alive[key].lock()) return known;
  for (auto entry = alive.begin(); entry != alive.end();) {
    entry = entry->second.expired() ? alive.erase(entry) : std::next(entry);
  }
  const auto created = compile(tuning, constants, blob.type_of(dispatch.result) == kF16);
  alive[key] = created;
  return created;
}

std::shared_ptr<Pipeline> Pipelines::compile(const Tuning& tuning,
                                             const std::vector<uint32_t>& constants, bool fp16) {
  const Device& device = *device_;
  const Shader& shader = *tuning.shader;
  if (fp16 && !device.stores_fp16) {
    fail(DEPUTE_UNAVAILABLE, "the model stores fp16, but ", device.properties.deviceName,
         " lacks the feature storageBuffer16BitAccess. Export it in fp32, with fp16=False");
  }
  const Instance& vk = device.vk;
  const char* doing = "compiling a shader";
  auto created = std::make_shared<Pipeline>();
  Cleanup &owner = created->cleanup, temporaries;
  created->device = device_;
  created->tuning = tuning;

  std::vector<VkDescriptorSetLayoutBinding> bindings;
  const auto bind = [&](Binding binding, VkDescriptorType type, uint32_t count) {
    if (count) bindings.push_back({binding, type, count, VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
  };
  const auto has = [&](uint32_t trait) { return (shader.traits & trait) != 0; };
  bind(kParameters, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1);
  bind(kOperands, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kSlots);
  bind(kResult, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1);
  bind(kFault, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, has(Shader::kChecksIndices));
  bind(kInputTexture, VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, has(Shader::kReadsTexture));
  bind(kResultTexture, VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, has(Shader::kWritesTexture));
  auto set = vk_struct<VkDescriptorSetLayoutCreateInfo>(
      VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
  set.bindingCount = bindings.size();
  set.pBindings = bindings.data();
  created->set_layout =
      device.make(owner, vk.CreateDescriptorSetLayout, vk.DestroyDescriptorSetLayout, set, doing);
  auto layout =
      vk_struct<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
  const VkPushConstantRange first_group = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint32_t)};
  layout.pushConstantRangeCount = 1;
  layout.pPushConstantRanges = &first_group;
  layout.setLayoutCount = 1;
  layout.pSetLayouts = &created->set_layout;
  created->layout =
      device.make(owner, vk.CreatePipelineLayout, vk.DestroyPipelineLayout, layout, doing);

  auto module = vk_struct<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
  module.codeSize = shader.code[fp16].size;
  module.pCode = static_cast<const uint32_t*>(shader.code[fp16].data);
  std::vector<VkSpecializationMapEntry> entries;
  for (uint32_t id = 0; id < constants.size(); ++id) entries.push_back({id, 4 * id, 4});
  const VkSpecializationInfo values{static_cast<uint32_t>(entries.size()), entries.data(),
                                    4 * constants.size(), constants.data()};
  auto info =
      vk_struct<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  if (shader.path == Path::kSubgroups || shader.path == Path::kCooperative) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  info.stage.module =
      device.make(temporaries, vk.CreateShaderModule, vk.DestroyShaderModule, module, doing);
  info.stage.pName = "main";
  info.stage.pSpecializationInfo = &values;
  info.layout = created->layout;
  const auto create = [&](VkDevice on, auto described, auto allocator, VkPipeline* pipeline) {
    return vk.CreateComputePipelines(on, cache_, 1, described, allocator, pipeline);
  };
  created->handle = device.make(owner, create, vk.DestroyPipeline, info, doing);
  return created;
}

}  // namespace depute::vulkan
