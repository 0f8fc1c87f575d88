// Which nodes are functions of our row microkernels, and a base for layers that fuse activations.
#pragma once

#include <optional>

#include "kernels.hpp"
#include "micro/microkernels.hpp"

namespace depute::xnnpack {

// The function that computes an elementwise node, or a reduction if that is over the last dim.
std::optional<RowFunction> row_function(const Node& node);

// Returns no activation unless the node is one, in fp32.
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
  // The value that this writes, which is the activation's output if one is fused.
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
