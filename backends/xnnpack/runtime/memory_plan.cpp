#include "memory_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace depute::xnnpack {
namespace {

constexpr size_t kAlignment = 64;
// Placing a tensor takes time for each that is alive.
constexpr size_t kMostAlive = 1 << 14;

// Hands out the lowest gap that fits, so that few bytes are touched and they stay in cache.
class Arena {
 public:
  size_t take(size_t bytes) {
    bytes = (bytes / kAlignment + 1) * kAlignment;
    size_t at = 0;
    for (const auto& [start, end] : taken_) {
      if (start - at >= bytes) break;
      at = end;
    }
    require(at <= SIZE_MAX / 2, "its tensors are too large");
    require(taken_.size() < kMostAlive, "it keeps over ", kMostAlive, " tensors at once");
    taken_[at] = at + bytes;
    size_ = std::max(size_, at + bytes);
    return at;
  }
  void give_back(size_t offset) { taken_.erase(offset); }
  size_t size() const { return size_; }

 private:
  std::map<size_t, size_t> taken_;
  size_t size_ = 0;
};

}  // namespace

Access access_of(const Node& node) {
  const bool elementwise = node.op == Op::kUnary || node.op == Op::kBinary;
  return {node.inputs, node.outputs, elementwise ? node.inputs : std::vector<ValueId>()};
}

MemoryPlan plan_memory(const Graph& graph, const std::vector<Access>& steps) {
  const size_t size = graph.values.size();
  MemoryPlan plan;
  auto& places = plan.places;
  places.resize(size);
  for (ValueId id = 0; id < size; ++id) {
    const Value& value = graph.values[id];
    if (value.is_constant() || value.is_input || value.is_output) places[id].host = id;
  }

  // Aliases are planned as the first value of their family.
  std::vector<ValueId> root(size);
  std::iota(root.begin(), root.end(), 0);
  std::vector<const Access*> last_use(size);
  for (const Access& step : steps) {
    const ValueId from = root[step.reads[0]], to = step.writes[0];
    if (step.aliases && (places[to].host == kNone || places[from].host == kNone)) {
      if (places[to].host != kNone) places[from].host = to;
      root[to] = from;
    }
    for (ValueId id : step.reads) last_use[root[id]] = &step;
    for (ValueId id : step.writes) last_use[root[id]] = &step;
  }

  Arena arena;
  for (const Access& step : steps) {
    const auto dies_here = [&](ValueId id) {
      return places[root[id]].host == kNone && last_use[root[id]] == &step;
    };
    for (ValueId id : step.writes) {
      if (root[id] != id || places[id].host != kNone) continue;
      const auto& replaceable = step.replaceable;
      const auto reusable = std::find_if(replaceable.begin(), replaceable.end(), [&](ValueId in) {
        // The step may also read the same memory in another way.
        const auto is_same = [&](ValueId other) { return root[other] == root[in]; };
        return dies_here(in) && graph.values[in].bytes() == graph.values[id].bytes() &&
               std::count_if(step.reads.begin(), step.reads.end(), is_same) ==
                   std::count_if(replaceable.begin(), replaceable.end(), is_same);
      });
      if (reusable == replaceable.end()) {
        places[id].offset = arena.take(graph.values[id].bytes());
      } else {
        places[id].offset = places[root[*reusable]].offset;
        last_use[root[*reusable]] = nullptr;
      }
    }
    for (const auto* ids : {&step.reads, &step.writes}) {
      for (ValueId id : *ids) {
        if (dies_here(id)) arena.give_back(places[root[id]].offset);
      }
    }
  }
  for (ValueId id = 0; id < size; ++id) places[id] = places[root[id]];
  plan.scratch_bytes = arena.size() ? arena.size() + DEPUTE_OVERREAD : 0;
  return plan;
}

}  // namespace depute::xnnpack
