#include "plan.hpp"

#include <algorithm>

namespace depute::vulkan {

Plan::Plan(const Blob& blob) : lifetimes(blob.storages.size()) {
  // Phase 0 is the upload of the inputs.
  std::vector<uint32_t> written(lifetimes.size());
  uint32_t phase = 1;
  const auto touch = [&](int32_t storage, uint32_t when) {
    if (storage != kNone) lifetimes[storage] = {std::min(lifetimes[storage].first, when), when};
  };
  for (const Use& input : blob.inputs) touch(input.storage, 0);
  for (const Step& step : blob.steps) {
    std::vector<int32_t> reads = {step.input_texture};
    for (const Use& operand : step.operands) reads.push_back(operand.storage);
    const int32_t writes[] = {step.result.storage, step.result_texture};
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
  std::vector<size_t> waiting, placed;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i]) waiting.push_back(i);
  }
  std::stable_sort(waiting.begin(), waiting.end(),
                   [&](auto a, auto b) { return sizes[a] > sizes[b]; });
  const auto by_offset = [&](size_t a, size_t b) { return offsets[a] < offsets[b]; };
  uint64_t total = 0;
  for (const size_t next : waiting) {
    uint64_t& offset = offsets[next] = 0;
    for (const size_t other : placed) {
      const Lifetime &a = lifetimes[next], &b = lifetimes[other];
      if (a.last < b.first || b.last < a.first) continue;
      if (offset + sizes[next] <= offsets[other]) break;
      offset = std::max(offset, offsets[other] + sizes[other]);
    }
    placed.insert(std::upper_bound(placed.begin(), placed.end(), next, by_offset), next);
    total = std::max(total, offset + sizes[next]);
  }
  return total;
}

}  // namespace depute::vulkan
