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

 protected:
  Product product(const Operands&, const Block&) const;

  const FloatRoutines& floats_ = routines().floats;

 private:
  Layout lay_out() override;
  void gather(const Operands&, int64_t row, int64_t rows, Word* to) override;
  void pack(const Piece&, Word* to) const override;
  Ahead source(const Piece&) const override;
  void multiply(const Operands&, const Block&) override;

  Weights weights(const Piece&) const;

  bool may_keep_ = true;
};

// For a pointwise node. It is a plain product whenever its rows are many.
std::unique_ptr<Step> make_few_rows(Session& session, const Graph& graph, const Node& node);
// Null unless the node suits Winograd's method.
std::unique_ptr<Step> make_winograd(Session& session, const Graph& graph, const Node& node);

}  // namespace depute::xnnpack
