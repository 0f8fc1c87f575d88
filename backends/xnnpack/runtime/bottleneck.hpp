// A convolution, a depthwise one and perhaps a pointwise one, run depth first.
//
// A thread makes each row of the two wide tensors in between just before that row is needed, so
// they never leave its cache. Two threads share a band of the result, and work from its ends until
// they meet, so that neither waits for a slower core.
#pragma once

#include <atomic>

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
  struct alignas(64) Band {
    // Rows that neither thread has taken.
    std::atomic<int64_t> left;
  };

  void run_band(void* const* data, int64_t row, int64_t direction, Band& band, char* room) const;

  Blocked& expand_;
  Depthwise& depthwise_;
  Blocked* project_;
  std::vector<Band> bands_;
  // A thread's room holds a ring of expanded rows, one filtered row, and room for the products.
  int64_t ring_rows_;
  size_t pixel_bytes_, slot_bytes_, products_at_;
};

}  // namespace depute::xnnpack
