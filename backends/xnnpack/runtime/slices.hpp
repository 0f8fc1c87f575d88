// A convolution and a depthwise one, run a slice of the channels at a time.
//
// This is for images too small to cut into bands, as a Bottleneck does. The wide tensor in between
// never leaves the cache of the thread that makes it.
#pragma once

#include "depthwise.hpp"

namespace depute::xnnpack {

class Slices final : public Step {
 public:
  // `node` is the depthwise one.
  Slices(Session& session, const Graph& graph, const Node& node, Blocked& expand,
         Depthwise& depthwise);

  // Whether a slice of the tensor in between stays in the cache.
  static bool fit(const Value& wide);

  Access access() const override { return {expand_.access().reads, node_.outputs, {}}; }
  Room room() const override;
  void run(void* const* data) override;

 private:
  Blocked& expand_;
  Depthwise& depthwise_;
  // A thread's room holds the product's, and then a slice.
  size_t slice_at_;
};

}  // namespace depute::xnnpack
