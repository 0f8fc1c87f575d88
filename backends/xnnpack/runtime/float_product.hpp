// An fp32 linear or convolution, as a plain product.
#pragma once

#include "direct_product.hpp"

namespace depute::xnnpack {

class FloatProduct : public DirectProduct {
 public:
  using DirectProduct::DirectProduct;

 protected:
  Product product(const Operands&, const Block&) const override;

  const FloatRoutines& floats_ = routines().floats;

 private:
  Layout lay_out() override;
  void gather(const Operands&, int64_t row, int64_t rows, Word* to) override;
  void pack(const Piece&, Word* to) const override;
  Ahead source(const Piece&) const override;
  void multiply(const Operands&, const Block&) override;

  Weights weights(const Piece&) const;
};

// For a pointwise node. It is a plain product whenever its rows are many.
std::unique_ptr<Step> make_few_rows(Session& session, const Graph& graph, const Node& node);

}  // namespace depute::xnnpack
