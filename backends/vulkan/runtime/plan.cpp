// Groups dispatches into phases by their dependencies, and packs storages largest first.
#include "plan.hpp"

namespace depute::vulkan {

Plan::Plan(const Blob& blob) : lifetimes(blob.storages.size(), {UINT32_MAX, 0}) {
  // Phase 0 is the upload of the inputs.
  std::vector<uint32_t> written(lifetimes.size());
  uint32_t phase = 1;
  const auto touch = [&](int32_t storage, uint32_t when) {
    if (storage != kNone) lifetimes[storage] = {std::min(lifetimes[storage].first, when), when};
  };
  for (const Use& input : blob.inputs) touch(input.storage, 0);
  for (const Dispatch& dispatch : blob.dispatches) {
    std::vector<int32_t> reads = {dispatch.input_texture};
    for (const Use& operand : dispatch.operands) reads.push_back(operand.storage);
    const int32_t writes[] = {dispatch.result.storage, dispatch.result_texture};
    bool depends = false;
    for (const int32_t read : reads) depends |= read != kNone && written[read] == phase;
    for (const int32_t write : writes) depends |= write != kNone && lifetimes[write].last == phase;
    phases.push_back(phase += depends);
    for (const int32_t read : reads) touch(read, phase);
    for (const int32_t write : writes) {
      touch(write, phase);
      if (write != kNone) written[write] = phase;
    }
  }
  for (const Use& output : blob.outputs) touch(output.storage, phase + 1);
}

uint64_t Plan::pack(const std::vector<uint64_t>& sizes, std::vector<uint64_t>& offsets) const {
  std::vector<size_t> order;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i]) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return sizes[a] > sizes[b]; });
  ArenaPlanner arena;
  for (const size_t i : order) offsets[i] = arena.place(sizes[i], lifetimes[i]);
  return arena.size();
}

}  // namespace depute::vulkan
