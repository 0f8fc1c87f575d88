// What the partitions of one loaded module share.
#pragma once

#include <map>

#include "pipelines.hpp"

namespace depute::vulkan {

using Region = VkDescriptorBufferInfo;

class Session {
 public:
  explicit Session(const depute_open_args& args);

  // Counts device memory against the host's limit, before it is taken. Returns `bytes`.
  uint64_t afford(uint64_t bytes);
  // Uploads the blob's weights and mutable buffers that are not on the device yet.
  void load(const Blob& blob);
  const Region& region_of(const Storage& resident) const;
  // Gives the blob's mutable buffers their initial values.
  void reset(const Blob& blob);
  // Partitions run one at a time, so all use one arena and one staging buffer.
  void reserve(uint64_t arena_bytes, uint64_t staging_bytes);

  const depute_host* const host;
  const std::shared_ptr<Device> device;
  Pipelines pipelines;
  std::unique_ptr<Buffer> arena, staging;
  // Changes when one of those two is replaced.
  uint64_t generation = 0;

 private:
  // Weights go by their key, and mutable buffers by their name.
  using Identity = std::pair<Role, std::string>;
  static Identity identity(const Storage& storage);
  void upload(const std::vector<std::pair<const Storage*, Region>>& targets);

  uint64_t taken_bytes_ = 0;
  std::vector<std::unique_ptr<Buffer>> blocks_;
  std::map<Identity, Region> residents_;
};

}  // namespace depute::vulkan
