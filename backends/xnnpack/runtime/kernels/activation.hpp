// Maps nodes to our row-wise microkernels, and defines a base for layers that fuse an activation.
#pragma once

#include <optional>

#include "kernels.hpp"
#include "micro/microkernels.hpp"

namespace depute::xnnpack {

// The microkernel function for a node, if any. The caller checks that a reduction is over rows.
std::optional<RowFunction> row_function(const Node& node);

// The result's `apply` is null unless the node is an fp32 activation.
Activation activation_of(const Graph& graph, const Node& node);

// An operator that can apply an activation to each part of its output while that is in cache.
class ActivatingOperator : public Operator {
 public:
  using Operator::Operator;

  void reshape() override { activation_ = {}, result_ = node_.outputs[0]; }
  bool fuse_activation(const Node& node) override {
    const Activation activation = activation_of(graph_, node);
    if (activation.apply) activation_ = activation, result_ = node.outputs[0];
    return activation.apply;
  }
  // The value that this operator writes, which is the activation's output if one is fused.
  ValueId result() const { return result_; }

 protected:
  void activate(void* data, int64_t rows, int64_t width, int64_t stride) const {
    if (!activation_.apply) return;
    activation_.apply(static_cast<float*>(data), rows, width, stride, activation_.slope);
  }

 private:
  Activation activation_;
  ValueId result_ = kNone;
};

}  // namespace depute::xnnpack
