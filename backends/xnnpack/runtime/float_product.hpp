// An fp32 linear or convolution, as a plain product.
#pragma once

#include "blocked.hpp"

namespace depute::xnnpack {

class FloatProduct : public Blocked {
 public:
  using Blocked::Blocked;

  // For one that seldom runs.
  void keep_nothing() { may_keep_ = false; }
  void set_clamp(float low, float high) { low_ = low, high_ = high; }

 private:
  Layout lay_out() override;
  void gather(const Operands&, int64_t row, int64_t rows, Word* to) override;
  void pack(const Piece&, Word* to) const override;
  Ahead source(const Piece&) const override;
  void multiply(const Operands&, const Block&) override;

  Weights weights(const Piece&) const;

  const FloatRoutines& floats_ = routines().floats;
  bool may_keep_ = true;
};

// Null unless the node suits Winograd's method.
std::unique_ptr<Step> make_winograd(Session& session, const Graph& graph, const Node& node);

}  // namespace depute::xnnpack
