// Nodes that each work along the last dim, run together on a few rows at a time.
//
// This covers norms, activations and rotary embeddings that a model spells out in small ops. What
// only the chain reads stays in the first cache, and the threads meet once for all of it.
#pragma once

#include <map>

#include "step.hpp"
#include "vector/routines.hpp"

namespace depute::xnnpack {

class RowChain final : public Step {
 public:
  // How many nodes from `first` on make a chain, or 0 if they would not repay it.
  static size_t length(const Graph& graph, size_t first);

  // `readers` has, for each value, how many inputs of the graph's nodes it is.
  RowChain(Session& session, const Graph& graph, size_t first, size_t length,
           const std::vector<size_t>& readers);

  Access access() const override { return access_; }
  Room room() const override { return {room_floats_ * sizeof(float)}; }
  void run(void* const* data) override;

 private:
  struct Operand {
    // kNone for the thread's room.
    ValueId id;
    int64_t offset, width;
    // For each dim but the last; 0 where it is broadcast.
    std::array<int64_t, XNN_MAX_TENSOR_DIMS - 1> steps;
  };
  struct Link {
    RowFunction function;
    Operand a, b, out;
    int64_t width;
    float low, high;
  };

  Operand operand(ValueId id, int64_t offset = 0) const;
  void add_links(const Node& node);
  void run_rows(void* const* data, size_t task, float* room) const;

  // The dims but the last, without those of size 1. A task is some rows along the last of these.
  Shape dims_;
  int64_t task_rows_ = 1, tasks_per_line_ = 1;
  std::map<ValueId, int64_t> in_room_;
  size_t room_floats_ = 0;
  std::vector<Link> links_;
  Access access_;
};

}  // namespace depute::xnnpack
