// A partition on the device: its memory, its pipelines, and the commands that run them.
#pragma once

#include "session.hpp"
#include "textures.hpp"

namespace depute::vulkan {

// What a shader leaves for the host when an index is out of range.
struct Fault {
  uint32_t happened, size;
  int64_t index;
};

class Recording {
 public:
  Recording(Session& session, const Blob& blob);

  // Records the commands again if the sizes, the session's buffers or the need for times changed.
  void prepare(const std::vector<int64_t>& sizes, bool sizes_changed, bool timed);
  void run();
  // Where the host puts an input or finds an output. Inputs are counted first.
  uint8_t* staged(size_t argument) const { return session_.staging->mapped + staged_[argument]; }
  // Gives the host an event for each dispatch of the last run, which began at `start_ns`.
  void report_times(uint64_t start_ns);

 private:
  Region region_of(int32_t storage) const;
  void write_descriptors();
  // Returns the number of workgroups.
  uint64_t write_parameters(size_t step, const std::vector<int64_t>& sizes);
  void record(const std::vector<int64_t>& sizes);
  void copy_arguments(const std::vector<int64_t>& sizes, bool outputs);
  void barrier(const std::vector<VkImageMemoryBarrier>& transitions);

  Session& session_;
  Device& device_;
  const Blob& blob_;
  const Plan plan_;
  const Textures textures_;
  const Buffer parameters_;
  std::vector<std::shared_ptr<const Pipeline>> pipelines_;
  std::vector<VkDescriptorSet> sets_;
  // In the arena by storage, and in the staging buffer by argument and by the step that may fault.
  std::vector<uint64_t> offsets_, staged_;
  std::map<size_t, uint64_t> faults_;
  // The steps that have work at the recorded sizes.
  std::vector<size_t> dispatched_;
  VkQueryPool queries_ = VK_NULL_HANDLE;
  uint64_t generation_ = 0;
  bool recorded_ = false, timed_ = false;
  Cleanup cleanup_;
  Commands commands_;
};

// Fails unless an argument's shape fits its storage.
uint64_t element_count(const Blob& blob, const Use& argument, const std::vector<int64_t>& sizes);

}  // namespace depute::vulkan
