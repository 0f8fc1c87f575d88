// The state that all partitions of one loaded model share: the device, weights and scratch memory.
#pragma once

#include <map>

#include "pipelines.hpp"

namespace depute::vulkan {

using Region = VkDescriptorBufferInfo;

class Session {
 public:
  explicit Session(const depute_open_args& args);

  // Counts device memory against the host's limit before it is allocated. Returns `bytes`.
  uint64_t count_memory(uint64_t bytes);
  // Uploads the blob's weights and mutable buffers that are not on the device yet.
  void load(const Blob& blob);
  const Region& region_of(const Storage& resident) const;
  void reset(const Blob& blob);
  // Grows the arena and the staging buffer. Partitions run one at a time, so they all share both.
  void reserve(uint64_t arena_bytes, uint64_t staging_bytes);

  const depute_host* const host;
  const std::shared_ptr<Device> device;
  Pipelines pipelines;
  // The device's optional features, or none with the option plain_shaders.
  const Features features;
  // The most work in one submission, in multiply-adds as `work_of_group` estimates them.
  const double max_work;
  std::unique_ptr<Buffer> arena, staging;
  // Incremented whenever the arena or the staging buffer is replaced.
  uint64_t generation = 0;

 private:
  // A weight is identified by its key in the named data, and a mutable buffer by its name.
  using Identity = std::pair<Role, std::string>;
  static Identity identity(const Storage& storage);
  void upload(const std::vector<std::pair<const Storage*, Region>>& targets);

  uint64_t device_bytes_ = 0;
  std::vector<std::unique_ptr<Buffer>> blocks_;
  std::map<Identity, Region> residents_;
};

}  // namespace depute::vulkan
