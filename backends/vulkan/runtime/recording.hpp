// A subgraph's resources on the device: memory, pipelines and recorded command buffers.
#pragma once

#include <deque>

#include "tensor_buffer.hpp"
#include "textures.hpp"

namespace depute::vulkan {

// The record that a shader writes for the host when an index is out of range.
struct Fault {
  uint32_t happened, size;
  int64_t index;
};

class Recording {
 public:
  Recording(Session& session, const Blob& blob);

  // Sets an argument's location for the next run: `buffer`, or the staging buffer if that is null.
  void bind(size_t argument, const TensorBuffer* buffer);
  // Records the commands again if the sizes, any buffer or `timed` have changed.
  void prepare(const std::vector<int64_t>& sizes, bool sizes_changed, bool timed);
  void run();
  // An argument's address in the staging buffer. The inputs are numbered first, then the outputs.
  uint8_t* staged(size_t argument) const { return session_.staging->mapped + staged_[argument]; }
  // Reports a profiling event for each dispatch of the last run, which began at `start_ns`.
  void report_times(uint64_t start_ns);

 private:
  Region region_of(int32_t storage) const;
  void write_descriptors();
  struct Workgroups {
    uint64_t count;
    double work_of_each;
  };
  // Fills in a dispatch's uniform buffer.
  Workgroups write_parameters(size_t dispatch, const std::vector<int64_t>& sizes);
  void begin_submission();
  // The submission that is being recorded.
  Commands& commands() { return submissions_[submission_count_ - 1]; }
  void record_dispatch(size_t dispatch, Workgroups groups);
  void record(const std::vector<int64_t>& sizes);
  void copy_arguments(const std::vector<int64_t>& sizes, bool outputs);
  void copy_widened(const Region& from, const Region& to, uint64_t count, bool to_bytes);
  void barrier(const std::vector<VkImageMemoryBarrier>& transitions);

  Session& session_;
  Device& device_;
  const Blob& blob_;
  const Plan plan_;
  const Textures textures_;
  const Buffer parameters_;
  std::vector<std::shared_ptr<const Pipeline>> pipelines_;
  std::vector<VkDescriptorSet> sets_;
  std::vector<uint64_t> offsets_;  // of each storage, in the arena
  std::vector<uint64_t> staged_;   // the offset of each argument in the staging buffer
  // The unique `number` and the handle of each argument's TensorBuffer. The number 0 means none.
  std::vector<std::pair<uint64_t, VkBuffer>> bound_;
  std::map<size_t, uint64_t> faults_;  // by dispatch, the offset of its Fault in the staging buffer
  // The indices of the dispatches that are not empty at the recorded sizes.
  std::vector<size_t> dispatched_;
  VkQueryPool queries_ = VK_NULL_HANDLE;
  uint64_t generation_ = 0;
  bool recorded_ = false, timed_ = false;
  Cleanup cleanup_;
  // A run submits the first `submission_count_` of these in turn.
  std::deque<Commands> submissions_;
  size_t submission_count_ = 0;
  // The estimated multiply-adds in the submission that is being recorded.
  double work_ = 0;
};

// Returns an argument's number of elements. Fails if they do not fit its storage.
uint64_t element_count(const Blob& blob, const Use& argument, const std::vector<int64_t>& sizes);

}  // namespace depute::vulkan
