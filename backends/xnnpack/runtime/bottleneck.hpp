// A convolution, a depthwise one and perhaps a pointwise one, run depth first.
//
// Each thread takes a band of the result. It makes each row of the two wide tensors in between just
// before that row is needed, so they never leave its cache.
#pragma once

#include "depthwise.hpp"

namespace depute::xnnpack {

class Bottleneck final : public Step {
 public:
  // `node` is the depthwise one. `project` may be null.
  Bottleneck(Session& session, const Graph& graph, const Node& node, Blocked& expand,
             Depthwise& depthwise, Blocked* project);

  // Whether the wide tensor would leave the cache, and the rows that two bands both make are few.
  static bool repays(const Session& session, const Graph& graph, const Node& depthwise);

  Access access() const override;
  Room room() const override;
  void run(void* const* data) override;

 private:
  void run_band(void* const* data, int64_t first, int64_t end, char* room) const;

  Blocked& expand_;
  Depthwise& depthwise_;
  Blocked* project_;
  // A thread's room holds a ring of expanded rows, one filtered row, and room for the products.
  int64_t ring_rows_;
  size_t pixel_bytes_, slot_bytes_, products_at_;
};

}  // namespace depute::xnnpack
