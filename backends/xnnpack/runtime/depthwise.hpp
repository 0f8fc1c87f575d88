// 3x3 and 5x5 depthwise convolution, in fp32 or int8, row by row.
#pragma once

#include "blocked.hpp"

namespace depute::xnnpack {

class Depthwise final : public Step {
 public:
  using Step::Step;

  void reshape() override;
  void run(void* const* data) override;

  const Windows& windows() const { return windows_; }

  // Writes row `y` of one image. `row_at` gives the memory of each row of the input that it needs.
  template <class RowAt>
  void run_row(int64_t y, RowAt row_at, void* out) const {
    run_row(y, row_at, out, {0, windows_.channels, windows_.channels});
  }
  template <class RowAt>
  void run_row(int64_t y, RowAt row_at, void* out, Channels channels) const {
    DepthwiseRow row = row_;
    row.out = out, row.channels = channels;
    for (int64_t i = 0; i < windows_.kernel[0]; ++i) {
      const int64_t from = y * windows_.stride[0] - windows_.before[0] + i * windows_.dilation[0];
      row.in[i] = from >= 0 && from < windows_.in[0] ? row_at(from) : nullptr;
    }
    routine_(windows_, row);
  }

 private:
  void pack();

  HostMemory packed_;
  Windows windows_ = {};
  DepthwiseRow row_ = {};
  DepthwiseRoutine routine_ = nullptr;
};

}  // namespace depute::xnnpack
