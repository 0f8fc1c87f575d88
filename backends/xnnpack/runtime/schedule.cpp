// The fusion pass. In one walk over the nodes, it fuses consecutive nodes that work along the last
// dim; a layer with the add, clamp or activation after it; and a convolution with the depthwise
// convolution after it.
#include "schedule.hpp"

#include <algorithm>

#include "kernels/channel_slices.hpp"
#include "kernels/inverted_bottleneck.hpp"
#include "kernels/row_chain.hpp"

namespace depute::xnnpack {
namespace {

class Scheduler {
 public:
  Scheduler(Session& session, const Graph& graph,
            const std::vector<std::unique_ptr<Operator>>& operators)
      : session_(session), graph_(graph), operators_(operators), readers_(graph.reader_counts()) {}

  std::vector<Stage> run() {
    std::vector<Stage> stages;
    for (; at_ < operators_.size(); ++at_) {
      const Node& node = graph_.nodes[at_];
      Stage& stage = stages.emplace_back(Stage{&node, nullptr, {}, nullptr});
      if (count(graph_.output(node).shape) == 0) continue;
      stage.op = operators_[at_].get();
      stage.hints = loop_hints(graph_, node);
      if (const size_t length = session_.settings.fuses ? RowChain::length(graph_, at_) : 0) {
        stage.fused = std::make_unique<RowChain>(session_, graph_, at_, length, readers_);
        at_ += length - 1;
      } else if (is_trivial_transpose(node)) {
        stage.fused = make_alias(session_, graph_, node);
      } else if (auto* gemm = dynamic_cast<BlockedGemm*>(stage.op)) {
        fuse_epilogue(*gemm);
        stage.fused = fuse_depthwise(*gemm);
      } else {
        fuse_activation(*stage.op);
      }
      if (stage.fused) stage.op = stage.fused.get();
      stage.last = &graph_.nodes[at_];
    }
    return stages;
  }

 private:
  // A transpose moves no data if the dims larger than 1 keep their order.
  bool is_trivial_transpose(const Node& node) const {
    if (node.op != Op::kTranspose) return false;
    std::vector<int64_t> order = node.first;
    const auto is_unit = [&](int64_t dim) { return graph_.input(node).shape[dim] == 1; };
    return std::is_sorted(order.begin(), std::remove_if(order.begin(), order.end(), is_unit));
  }

  // Returns the next node if it is the only reader of the current node's output, or else null.
  const Node* only_reader() const {
    const ValueId result = graph_.nodes[at_].outputs[0];
    if (at_ + 1 == operators_.size() || readers_[result] != 1 || graph_.values[result].is_output) {
      return nullptr;
    }
    const Node& next = graph_.nodes[at_ + 1];
    const bool reads = std::count(next.inputs.begin(), next.inputs.end(), result);
    return reads && count(graph_.output(next).shape) > 0 ? &next : nullptr;
  }

  template <class Type>
  Type* only_reader_as() const {
    return only_reader() ? dynamic_cast<Type*>(operators_[at_ + 1].get()) : nullptr;
  }

  void fuse_activation(Operator& op) {
    if (const Node* next = only_reader(); next && op.fuse_activation(*next)) ++at_;
  }

  void fuse_epilogue(BlockedGemm& gemm) {
    while (const Node* next = only_reader()) {
      if (!gemm.fuse_add(*next) && !gemm.fuse_clamp(*next)) return fuse_activation(gemm);
      ++at_;
    }
  }

  std::unique_ptr<Operator> fuse_depthwise(BlockedGemm& expand) {
    Depthwise* depthwise = only_reader_as<Depthwise>();
    if (!depthwise) return nullptr;
    const Node& middle = graph_.nodes[at_ + 1];
    if (graph_.input(middle).shape.back() != expand.columns()) return nullptr;
    if (!expand.runs_by_pixels() || !InvertedBottleneck::pays_off(session_, graph_, middle)) {
      if (!expand.runs_by_columns() || !ChannelSlices::fit(graph_.input(middle))) return nullptr;
      ++at_;
      fuse_activation(*depthwise);
      return std::make_unique<ChannelSlices>(session_, graph_, middle, expand, *depthwise);
    }
    ++at_;
    fuse_activation(*depthwise);
    BlockedGemm* project = only_reader_as<BlockedGemm>();
    if (project && !(project->runs_by_pixels() && is_pointwise(graph_.nodes[at_ + 1])))
      project = nullptr;
    if (project) {
      ++at_;
      fuse_epilogue(*project);
    }
    return std::make_unique<InvertedBottleneck>(session_, graph_, middle, expand, *depthwise,
                                                project);
  }

  Session& session_;
  const Graph& graph_;
  const std::vector<std::unique_ptr<Operator>>& operators_;
  std::vector<size_t> readers_;
  // The last node that the current stage covers.
  size_t at_ = 0;
};

}  // namespace

std::vector<Stage> schedule(Session& session, const Graph& graph,
                            const std::vector<std::unique_ptr<Operator>>& operators) {
  return Scheduler(session, graph, operators).run();
}

}  // namespace depute::xnnpack
