#include "recording.hpp"

#include <cstring>
#include <utility>

#include "work.hpp"

namespace depute::vulkan {
namespace {

// The stride between dispatches' Parameters. It is a multiple of any uniform buffer alignment.
constexpr uint64_t kParameterBytes = 1536;
static_assert(sizeof(Parameters) <= kParameterBytes);
// The most queue submissions in a run. It limits the command buffers that a model file can demand.
constexpr size_t kMaxSubmissions = 1 << 16;

uint64_t ceil_div(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

// GPUs have no integer division. For n < 2^31, n / size is (2 * n * multiplier) >> (32 + shift),
// by the method of Granlund and Montgomery. This writes the multiplier and then the shift.
void write_divisor(uint32_t size, uint32_t* divisor) {
  uint32_t shift = 0;
  while (shift < 31 && (1u << shift) < size) ++shift;
  divisor[0] = ceil_div(uint64_t{1} << (31 + shift), size);
  divisor[1] = shift;
}

}  // namespace

uint64_t element_count(const Blob& blob, const Use& argument, const std::vector<int64_t>& sizes) {
  uint64_t count = 1;
  for (const uint32_t size : argument.numbers) {
    count = std::min<uint64_t>(count, UINT32_MAX) * std::min<uint64_t>(sizes[size], UINT32_MAX);
  }
  check_blob(count <= blob.storages[argument.storage].count,
             "an argument is too large for its storage");
  return count;
}

Recording::Recording(Session& session, const Blob& blob)
    : session_(session),
      device_(*session.device),
      blob_(blob),
      plan_(blob),
      textures_(session, blob, plan_),
      parameters_(device_, session.count_memory(kParameterBytes * blob.dispatches.size()),
                  Access::kHostWrites),
      sets_(blob.dispatches.size()),
      offsets_(blob.storages.size()),
      bound_(blob.inputs.size() + blob.outputs.size()) {
  std::vector<uint64_t> sizes;
  for (const Storage& storage : blob.storages) {
    device_.check_limit(storage.bytes(), device_.properties.limits.maxStorageBufferRange,
                        "bytes in one binding", "Export it with that as max_binding_bytes");
    sizes.push_back(storage.role == Role::kScratch ? device_.align(storage.bytes()) : 0);
  }
  uint64_t staging = 0;
  for (const auto* arguments : {&blob.inputs, &blob.outputs}) {
    for (const Use& argument : *arguments) {
      staged_.push_back(staging);
      if (argument.storage != kNone)
        staging += device_.align(blob.storages[argument.storage].bytes());
    }
  }
  std::vector<VkDescriptorSetLayout> layouts;
  for (const Dispatch& dispatch : blob.dispatches) {
    pipelines_.push_back(session.pipelines.get(blob, dispatch, session.features));
    if (pipelines_.back()->tuning.shader->traits & Shader::kChecksIndices) {
      faults_[layouts.size()] = staging;
      staging += device_.align(sizeof(Fault));
    }
    layouts.push_back(pipelines_.back()->set_layout);
  }
  session.pipelines.save(session.host);
  session.reserve(plan_.pack(sizes, offsets_), staging);
  session.load(blob);
  if (layouts.empty()) return;

  const Instance& vk = device_.vk;
  const uint32_t count = layouts.size();
  const VkDescriptorPoolSize amounts[] = {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, count},
                                          {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * (kSlots + 2)},
                                          {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, count},
                                          {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, count}};
  auto pool = vk_struct<VkDescriptorPoolCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO);
  pool.maxSets = count;
  pool.poolSizeCount = std::size(amounts);
  pool.pPoolSizes = amounts;
  auto info =
      vk_struct<VkDescriptorSetAllocateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO);
  const char* doing = "making descriptors";
  info.descriptorPool =
      device_.make(cleanup_, vk.CreateDescriptorPool, vk.DestroyDescriptorPool, pool, doing);
  info.descriptorSetCount = count;
  info.pSetLayouts = layouts.data();
  check(vk.AllocateDescriptorSets(device_.handle, &info, sets_.data()), doing);
}

Region Recording::region_of(int32_t index) const {
  // A slot with no storage is never read, but must be bound to something.
  if (index == kNone) return {parameters_.handle, 0, 4};
  const Storage& storage = blob_.storages[index];
  if (storage.role != Role::kScratch) return session_.region_of(storage);
  return {session_.arena->handle, offsets_[index], storage.bytes()};
}

void Recording::write_descriptors() {
  for (size_t i = 0; i < sets_.size(); ++i) {
    const Dispatch& dispatch = blob_.dispatches[i];
    auto write = vk_struct<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
    write.dstSet = sets_[i];
    const auto bind = [&](Binding binding, VkDescriptorType type,
                          const std::vector<Region>& regions,
                          const VkDescriptorImageInfo& image = {}) {
      write.dstBinding = binding;
      write.descriptorType = type;
      write.descriptorCount = std::max<size_t>(regions.size(), 1);
      write.pBufferInfo = regions.data();
      write.pImageInfo = &image;
      device_.vk.UpdateDescriptorSets(device_.handle, 1, &write, 0, nullptr);
    };
    std::vector<Region> operands;
    for (const Use& operand : dispatch.operands) operands.push_back(region_of(operand.storage));
    operands.resize(kSlots, region_of(kNone));
    constexpr auto kStorage = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    bind(kParameters, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
         {{parameters_.handle, i * kParameterBytes, kParameterBytes}});
    bind(kOperands, kStorage, operands);
    bind(kResult, kStorage, {region_of(dispatch.result.storage)});
    if (faults_.count(i)) {
      bind(kFault, kStorage, {{session_.staging->handle, faults_[i], sizeof(Fault)}});
    }
    if (dispatch.input_texture != kNone) {
      bind(kInputTexture, VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, {},
           textures_.descriptor(dispatch.input_texture, false));
    }
    if (dispatch.result_texture != kNone) {
      bind(kResultTexture, VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, {},
           textures_.descriptor(dispatch.result_texture, true));
    }
  }
}

Recording::Workgroups Recording::write_parameters(size_t index, const std::vector<int64_t>& sizes) {
  const Dispatch& dispatch = blob_.dispatches[index];
  Parameters parameters{};
  const auto fill = [&](auto* words, const Numbers& numbers) {
    for (const uint32_t number : numbers) *words++ = sizes[number];
  };
  for (size_t slot = 0; slot < dispatch.operands.size(); ++slot) {
    fill(parameters.walks[slot], dispatch.operands[slot].numbers);
  }
  fill(parameters.walks[kSlots], dispatch.result.numbers);
  for (uint32_t slot = 0; slot <= kSlots; ++slot) {
    for (uint32_t at = 2; at < kWalkWords && parameters.walks[slot][at]; at += 2) {
      write_divisor(parameters.walks[slot][at], &parameters.divisors[slot][at]);
    }
  }
  fill(parameters.constants, dispatch.constants);
  fill(parameters.shader_params, dispatch.shader_params);
  check_blob(uint64_t(sizes[dispatch.count]) <= UINT32_MAX, "a dispatch is too large");
  const uint64_t count = parameters.count = sizes[dispatch.count];
  check_parameters(blob_, dispatch, parameters);
  std::memcpy(parameters_.mapped + index * kParameterBytes, &parameters, sizeof(parameters));
  const Tuning& tuning = pipelines_[index]->tuning;
  const double work = work_of_group(dispatch, parameters, tuning);
  const uint32_t* sides = parameters.shader_params;
  const std::optional<Tile> tile = tile_of(tuning, sides[0]);
  if (!tile) return {ceil_div(count, tuning.group_size), work};
  return {count * ceil_div(sides[0], tile->rows) * ceil_div(sides[1], tile->columns), work};
}

void Recording::bind(size_t argument, const TensorBuffer* buffer) {
  if (buffer && buffer->owner.get() != &device_) {
    fail(DEPUTE_INVALID_ARGUMENT, "a buffer is on ", buffer->owner->properties.deviceName,
         ", which is not this module's device. Allocate it from this module");
  }
  const std::pair wanted =
      buffer ? std::pair(buffer->number, buffer->buffer) : decltype(bound_)::value_type{};
  if (std::exchange(bound_[argument], wanted) != wanted) recorded_ = false;
}

// A bool, int8 or uint8 is one byte in a TensorBuffer but 32 bits in the arena, so each element
// needs a copy region of its own.
void Recording::copy_widened(const Region& from, const Region& to, uint64_t count, bool to_bytes) {
  if (!to_bytes) {
    device_.vk.CmdFillBuffer(commands().handle, to.buffer, to.offset, 4 * count, 0);
    commands().full_barrier();
  }
  std::vector<VkBufferCopy> bytes(count);
  for (uint64_t i = 0; i < count; ++i) {
    bytes[i] = {from.offset + i * (to_bytes ? 4 : 1), to.offset + i * (to_bytes ? 1 : 4), 1};
  }
  device_.vk.CmdCopyBuffer(commands().handle, from.buffer, to.buffer, count, bytes.data());
}

void Recording::copy_arguments(const std::vector<int64_t>& sizes, bool outputs) {
  size_t next = outputs ? blob_.inputs.size() : 0;
  for (const Use& argument : outputs ? blob_.outputs : blob_.inputs) {
    const size_t index = next++;
    const uint64_t count = argument.storage == kNone ? 0 : element_count(blob_, argument, sizes);
    if (count == 0) continue;
    const auto [is_bound, handle] = bound_[index];
    Region from =
        is_bound ? Region{handle, 0, 0} : Region{session_.staging->handle, staged_[index], 0};
    Region to = region_of(argument.storage);
    if (outputs) std::swap(from, to);
    const Storage& storage = blob_.storages[argument.storage];
    const VkBufferCopy copy{from.offset, to.offset, count * storage.item_bytes()};
    if (is_bound && storage.is_widened()) {
      copy_widened(from, to, count, outputs);
    } else {
      device_.vk.CmdCopyBuffer(commands().handle, from.buffer, to.buffer, 1, &copy);
    }
  }
}

void Recording::barrier(const std::vector<VkImageMemoryBarrier>& transitions) {
  constexpr VkFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  auto memory = vk_struct<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  memory.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT;
  memory.dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  device_.vk.CmdPipelineBarrier(commands().handle, kCompute, kCompute, 0, 1, &memory, 0, nullptr,
                                transitions.size(), transitions.data());
}

void Recording::begin_submission() {
  check_blob(submission_count_ < kMaxSubmissions, "a run has too much work");
  if (submission_count_++ == submissions_.size()) submissions_.emplace_back(device_);
  commands().begin();
  work_ = 0;
}

void Recording::record_dispatch(size_t index, Workgroups groups) {
  const Instance& vk = device_.vk;
  const Pipeline& pipeline = *pipelines_[index];
  const double limit = device_.properties.limits.maxComputeWorkGroupCount[0];
  check_blob(groups.count <= UINT32_MAX, "a dispatch is too large");
  for (uint32_t first = 0; first < groups.count;) {
    // Make each slice of the dispatch as large as a submission allows, to keep the device busy.
    const double fitting = std::max(session_.max_work / groups.work_of_each, 1.0);
    const uint32_t count = std::min({double(groups.count - first), fitting, limit});
    // Count at least one workgroup per GPU core, since a slice with fewer takes just as long.
    const double work = std::max(count, device_.features.cores) * groups.work_of_each;
    if (work_ > 0 && work_ + work > session_.max_work) {
      commands().end();
      begin_submission();
    }
    const VkCommandBuffer to = commands().handle;
    vk.CmdBindPipeline(to, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    vk.CmdBindDescriptorSets(to, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1,
                             &sets_[index], 0, nullptr);
    vk.CmdPushConstants(to, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(first), &first);
    vk.CmdDispatch(to, count, 1, 1);
    work_ += work;
    // This barrier is only for the validation layers, which cannot tell that slices never overlap.
    if ((first += count) < groups.count) barrier({});
  }
}

void Recording::record(const std::vector<int64_t>& sizes) {
  const Instance& vk = device_.vk;
  const auto stamp = [&] {
    if (!timed_) return;
    vk.CmdWriteTimestamp(commands().handle, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_,
                         dispatched_.size());
  };
  dispatched_.clear();
  submission_count_ = 0;
  begin_submission();
  if (timed_) vk.CmdResetQueryPool(commands().handle, queries_, 0, sets_.size() + 1);
  copy_arguments(sizes, false);
  commands().full_barrier();
  stamp();
  // The number of dispatches before the latest barrier.
  size_t finished = 0;
  for (size_t i = 0; i < sets_.size(); ++i) {
    const bool new_phase = i == 0 || plan_.phases[i] != plan_.phases[i - 1];
    std::vector<VkImageMemoryBarrier> transitions;
    if (new_phase) transitions = textures_.transitions(plan_.phases[i]);
    // When profiling, a barrier separates all dispatches, so that each can be timed alone.
    if (!transitions.empty() || (finished < dispatched_.size() && (new_phase || timed_))) {
      barrier(transitions);
      finished = dispatched_.size();
    }
    const Workgroups groups = write_parameters(i, sizes);
    if (groups.count == 0) continue;
    record_dispatch(i, groups);
    dispatched_.push_back(i);
    stamp();
  }
  if (!sets_.empty()) commands().full_barrier();
  copy_arguments(sizes, true);
  commands().end();
}

void Recording::prepare(const std::vector<int64_t>& sizes, bool sizes_changed, bool timed) {
  timed = timed && device_.timestamp_bits > 0;
  const bool moved = generation_ != session_.generation;
  if (recorded_ && !sizes_changed && !moved && timed == timed_) return;
  recorded_ = false;
  if (moved) write_descriptors();
  generation_ = session_.generation;
  if (timed && !queries_) {
    auto info = vk_struct<VkQueryPoolCreateInfo>(VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO);
    info.queryType = VK_QUERY_TYPE_TIMESTAMP;
    info.queryCount = sets_.size() + 1;
    queries_ = device_.make(cleanup_, device_.vk.CreateQueryPool, device_.vk.DestroyQueryPool, info,
                            "making timestamps");
  }
  timed_ = timed;
  record(sizes);
  recorded_ = true;
}

void Recording::run() {
  uint8_t* staging = session_.staging->mapped;
  for (const auto& [dispatch, offset] : faults_) std::memset(staging + offset, 0, sizeof(Fault));
  for (size_t i = 0; i < submission_count_; ++i) {
    if (i > 0) check_cancelled(session_.host);
    submissions_[i].run();
  }
  for (const auto& [dispatch, offset] : faults_) {
    Fault fault;
    std::memcpy(&fault, staging + offset, sizeof(fault));
    if (!fault.happened) continue;
    fail(DEPUTE_INVALID_ARGUMENT, blob_.dispatches[dispatch].origin, ": index ", fault.index,
         " is out of range for a dim of size ", fault.size);
  }
}

void Recording::report_times(uint64_t start_ns) {
  if (!timed_) return;
  std::vector<uint64_t> ticks(dispatched_.size() + 1);
  check(device_.vk.GetQueryPoolResults(device_.handle, queries_, 0, ticks.size(), 8 * ticks.size(),
                                       ticks.data(), 8,
                                       VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "reading timestamps");
  const uint64_t mask = ~uint64_t{0} >> (64 - device_.timestamp_bits);
  const double period = device_.properties.limits.timestampPeriod;
  const auto time = [&](size_t i) {
    return start_ns + uint64_t(((ticks[i] - ticks[0]) & mask) * period);
  };
  for (size_t i = 0; i < dispatched_.size(); ++i) {
    const size_t dispatch = dispatched_[i];
    const depute_event event{sizeof(event), pipelines_[dispatch]->tuning.shader->label,
                             static_cast<int64_t>(dispatch), time(i), time(i + 1)};
    session_.host->event(session_.host, &event);
  }
}

}  // namespace depute::vulkan
