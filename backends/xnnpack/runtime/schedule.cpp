#include "schedule.hpp"

#include <algorithm>

#include "bottleneck.hpp"
#include "row_chain.hpp"
#include "slices.hpp"
#include "tuning.hpp"

namespace depute::xnnpack {
namespace {

class Scheduler {
 public:
  Scheduler(Session& session, const Graph& graph, const std::vector<std::unique_ptr<Step>>& steps)
      : session_(session), graph_(graph), steps_(steps), readers_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (ValueId id : node.inputs) ++readers_[id];
    }
  }

  std::vector<Stage> run() {
    std::vector<Stage> stages;
    for (; at_ < steps_.size(); ++at_) {
      const Node& node = graph_.nodes[at_];
      Stage& stage = stages.emplace_back(Stage{&node, nullptr, {}, nullptr});
      if (count(graph_.output(node).shape) == 0) continue;
      stage.step = steps_[at_].get();
      stage.hints = loop_hints(graph_, node);
      if (const size_t length = RowChain::length(graph_, at_)) {
        stage.owned = std::make_unique<RowChain>(session_, graph_, at_, length, readers_);
        at_ += length - 1;
      } else if (moves_nothing(node)) {
        stage.owned = make_alias(session_, graph_, node);
      } else if (auto* product = dynamic_cast<Blocked*>(stage.step)) {
        absorb_into(*product);
        stage.owned = with_depthwise(*product);
      }
      if (stage.owned) stage.step = stage.owned.get();
      stage.last = &graph_.nodes[at_];
    }
    return stages;
  }

 private:
  // A transpose does not, if the dims of other sizes than 1 keep their order.
  bool moves_nothing(const Node& node) const {
    if (node.op != Op::kTranspose) return false;
    std::vector<int64_t> order = node.first;
    const auto is_unit = [&](int64_t dim) { return graph_.input(node).shape[dim] == 1; };
    return std::is_sorted(order.begin(), std::remove_if(order.begin(), order.end(), is_unit));
  }

  // The next node, if nothing else needs this one's result.
  const Node* only_reader() const {
    const ValueId result = graph_.nodes[at_].outputs[0];
    if (at_ + 1 == steps_.size() || readers_[result] != 1 || graph_.values[result].is_output) {
      return nullptr;
    }
    const Node& next = graph_.nodes[at_ + 1];
    const bool reads = std::count(next.inputs.begin(), next.inputs.end(), result);
    return reads && count(graph_.output(next).shape) > 0 ? &next : nullptr;
  }

  template <class Kind>
  Kind* only_reader_as() const {
    return only_reader() ? dynamic_cast<Kind*>(steps_[at_ + 1].get()) : nullptr;
  }

  void absorb_into(Blocked& product) {
    while (const Node* next = only_reader()) {
      if (!product.absorb_addition(*next) && !product.absorb_clamp(*next)) return;
      ++at_;
    }
  }

  std::unique_ptr<Step> with_depthwise(Blocked& expand) {
    Depthwise* depthwise = only_reader_as<Depthwise>();
    if (!depthwise) return nullptr;
    const Node& middle = graph_.nodes[at_ + 1];
    if (graph_.input(middle).shape.back() != expand.columns()) return nullptr;
    if (!expand.runs_by_pixels() || !Bottleneck::repays(session_, graph_, middle)) {
      if (!expand.runs_by_columns() || !Slices::fit(graph_.input(middle))) return nullptr;
      ++at_;
      return std::make_unique<Slices>(session_, graph_, middle, expand, *depthwise);
    }
    ++at_;
    Blocked* project = only_reader_as<Blocked>();
    if (project && !(project->runs_by_pixels() && is_pointwise(graph_.nodes[at_ + 1])))
      project = nullptr;
    if (project) {
      ++at_;
      absorb_into(*project);
    }
    return std::make_unique<Bottleneck>(session_, graph_, middle, expand, *depthwise, project);
  }

  Session& session_;
  const Graph& graph_;
  const std::vector<std::unique_ptr<Step>>& steps_;
  std::vector<size_t> readers_;
  // The last node that the current stage covers.
  size_t at_ = 0;
};

}  // namespace

std::vector<Stage> schedule(Session& session, const Graph& graph,
                            const std::vector<std::unique_ptr<Step>>& steps) {
  return Scheduler(session, graph, steps).run();
}

}  // namespace depute::xnnpack
