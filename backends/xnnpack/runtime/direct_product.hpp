// A blocked product whose rows are pixels.
#pragma once

#include "blocked.hpp"

namespace depute::xnnpack {

class DirectProduct : public Blocked {
 public:
  using Blocked::Blocked;

  // One that stands behind another step, and seldom runs, keeps no weights. Takes a `reshape`.
  void set_in_reserve(bool reserve) { may_keep_ = !reserve; }
  void set_outcome(const Outcome& outcome) { outcome_ = outcome; }
  // How the sums of some whole columns become results.
  Product ending(const Operands& operands, int64_t column, int64_t columns) const {
    const Piece piece = {column, columns, 0, layout_.depth, 0, 0};
    return product(operands, {0, layout_.rows, piece, nullptr, nullptr, nullptr, {}});
  }

 protected:
  // With `row_words` gathered for each row.
  Layout pixel_layout(int64_t depth, int64_t most_depth, int64_t row_words) const;
  virtual Product product(const Operands&, const Block&) const = 0;

 private:
  bool may_keep_ = true;
};

// Gives `direct` back, unless the node suits Winograd's method and there are routines for it.
std::unique_ptr<Step> with_winograd(Session& session, const Graph& graph, const Node& node,
                                    const WinogradRoutines&, std::unique_ptr<DirectProduct> direct);

}  // namespace depute::xnnpack
