#include "memory_plan.hpp"

#include <algorithm>
#include <numeric>

namespace depute::xnnpack {
namespace {

constexpr size_t kAlignment = 64;
// Placing a tensor takes time proportional to the number of live tensors, so that is limited.
constexpr size_t kMaxLiveTensors = 1 << 14;

size_t place(ArenaPlanner& arena, size_t bytes) {
  require(arena.count() < kMaxLiveTensors, "over ", kMaxLiveTensors, " tensors are live at once");
  const uint64_t offset = arena.place((bytes / kAlignment + 1) * kAlignment);
  require(offset <= SIZE_MAX / 2, "the tensors are too large");
  return offset;
}

}  // namespace

Access access_of(const Node& node) {
  const bool elementwise = node.op == Op::kUnary || node.op == Op::kBinary;
  return {node.inputs, node.outputs, elementwise ? node.inputs : std::vector<ValueId>()};
}

MemoryPlan plan_memory(const Graph& graph, const std::vector<Access>& accesses) {
  const size_t size = graph.values.size();
  MemoryPlan plan;
  auto& places = plan.places;
  places.resize(size);
  for (ValueId id = 0; id < size; ++id) {
    const Value& value = graph.values[id];
    if (value.is_constant() || value.is_input || value.is_output) places[id].owner = id;
  }

  // `root[id]` is the value that `id` is a view of, or `id` itself. Only roots are placed.
  std::vector<ValueId> root(size);
  std::iota(root.begin(), root.end(), 0);
  std::vector<const Access*> last_use(size);
  for (const Access& access : accesses) {
    const ValueId from = root[access.reads[0]], to = access.writes[0];
    if (access.aliases && (places[to].owner == kNone || places[from].owner == kNone)) {
      if (places[to].owner != kNone) places[from].owner = to;
      root[to] = from;
    }
    for (ValueId id : access.reads) last_use[root[id]] = &access;
    for (ValueId id : access.writes) last_use[root[id]] = &access;
  }

  ArenaPlanner arena;
  for (const Access& access : accesses) {
    const auto dies_here = [&](ValueId id) {
      return places[root[id]].owner == kNone && last_use[root[id]] == &access;
    };
    for (ValueId id : access.writes) {
      if (root[id] != id || places[id].owner != kNone) continue;
      const auto& overwritable = access.overwritable;
      const auto reusable = std::find_if(overwritable.begin(), overwritable.end(), [&](ValueId in) {
        // The input is unsafe to overwrite if the operator also reads it as another operand.
        const auto is_same = [&](ValueId other) { return root[other] == root[in]; };
        return dies_here(in) && graph.values[in].bytes() == graph.values[id].bytes() &&
               std::count_if(access.reads.begin(), access.reads.end(), is_same) ==
                   std::count_if(overwritable.begin(), overwritable.end(), is_same);
      });
      if (reusable == overwritable.end()) {
        places[id].offset = place(arena, graph.values[id].bytes());
      } else {
        places[id].offset = places[root[*reusable]].offset;
        last_use[root[*reusable]] = nullptr;
      }
    }
    for (const auto* ids : {&access.reads, &access.writes}) {
      for (ValueId id : *ids) {
        if (dies_here(id)) arena.release(places[root[id]].offset);
      }
    }
  }
  for (ValueId id = 0; id < size; ++id) places[id] = places[root[id]];
  plan.scratch_bytes = arena.size() ? arena.size() + DEPUTE_OVERREAD : 0;
  return plan;
}

}  // namespace depute::xnnpack
