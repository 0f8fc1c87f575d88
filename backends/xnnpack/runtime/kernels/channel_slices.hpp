// Fuses a convolution and the following depthwise convolution, a slice of channels at a time.
//
// This suits images that are too small to split into bands of rows. Each slice of the intermediate
// tensor stays in the cache of the thread that computes it.
#pragma once

#include "depthwise.hpp"

namespace depute::xnnpack {

class ChannelSlices final : public Operator {
 public:
  // `node` is the depthwise convolution.
  ChannelSlices(Session& session, const Graph& graph, const Node& node, BlockedGemm& expand,
                Depthwise& depthwise)
      : Operator(session, graph, node), expand_(expand), depthwise_(depthwise) {
    expand.split_by_columns_only();
    slice_offset_ = round_up(expand.scratch_size().per_thread, 64);
  }

  // Whether a slice of the intermediate tensor fits in the cache.
  static bool fit(const Value& expanded) { return slice_bytes(expanded) <= 320 << 10; }

  Access access() const override { return {expand_.access().reads, {depthwise_.result()}, {}}; }
  ScratchSize scratch_size() const override {
    return {slice_offset_ + slice_bytes(graph_.input(node_)) + DEPUTE_OVERREAD,
            expand_.scratch_size().shared};
  }

  void run(void* const* data) override {
    const ConvInput& w = depthwise_.input();
    const size_t bytes = graph_.input(node_).element_size(), images = graph_.input(node_).shape[0];
    expand_.run_slices(
        data, slice_offset_, [&](const char* slice, int64_t first, int64_t channels) {
          char* out = static_cast<char*>(data[depthwise_.result()]) + first * bytes;
          for (size_t image = 0; image < images; ++image) {
            const auto row_at = [&](int64_t y) {
              return slice + (image * w.in[0] + y) * w.in[1] * kNC * bytes;
            };
            for (int64_t y = 0; y < w.out[0]; ++y, out += w.out[1] * w.channels * bytes) {
              depthwise_.run_row(y, row_at, out, {first, channels, kNC});
            }
          }
        });
  }

 private:
  static size_t slice_bytes(const Value& expanded) {
    return expanded.bytes() / expanded.shape.back() * kNC;
  }

  BlockedGemm& expand_;
  Depthwise& depthwise_;
  // A thread's scratch holds the GEMM's scratch, and then a slice.
  size_t slice_offset_;
};

}  // namespace depute::xnnpack
