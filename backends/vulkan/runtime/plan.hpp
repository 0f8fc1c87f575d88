// Plans where barriers go between dispatches, and which intermediate tensors share memory.
#pragma once

#include "blob.hpp"

namespace depute::vulkan {

struct Plan {
  explicit Plan(const Blob& blob) : lifetimes(blob.storages.size(), {UINT32_MAX, 0}) {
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
      for (const int32_t write : writes)
        depends |= write != kNone && lifetimes[write].last == phase;
      phases.push_back(phase += depends);
      for (const int32_t read : reads) touch(read, phase);
      for (const int32_t write : writes) {
        touch(write, phase);
        if (write != kNone) written[write] = phase;
      }
    }
    for (const Use& output : blob.outputs) touch(output.storage, phase + 1);
  }

  // Places each non-empty storage in the arena, largest first, and returns the arena's size.
  uint64_t pack(const std::vector<uint64_t>& sizes, std::vector<uint64_t>& offsets) const {
    std::vector<size_t> order;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i]) order.push_back(i);
    }
    std::stable_sort(order.begin(), order.end(),
                     [&](auto a, auto b) { return sizes[a] > sizes[b]; });
    ArenaPlanner arena;
    for (const size_t i : order) offsets[i] = arena.place(sizes[i], lifetimes[i]);
    return arena.size();
  }

  // Each dispatch's phase. A phase is a run of independent dispatches that ends with a barrier.
  std::vector<uint32_t> phases;
  // The phases in which each storage is in use. Memory is reused only between phases, so reuse
  // never costs an extra barrier.
  std::vector<Lifetime> lifetimes;
};

}  // namespace depute::vulkan
