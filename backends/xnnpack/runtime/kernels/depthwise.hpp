// Depthwise convolutions on NHWC images, one output row at a time: 3x3 and 5x5 in fp32 or int8, and
// 7x7 in fp32.
#pragma once

#include "blocked_gemm.hpp"

namespace depute::xnnpack {

class Depthwise final : public ActivatingOperator {
 public:
  using ActivatingOperator::ActivatingOperator;

  void reshape() override;
  Access access() const override { return {{node_.inputs[0]}, {result()}, {}}; }
  void run(void* const* data) override;

  const ConvInput& input() const { return input_; }

  // Writes output row `y` of one image. `row_at(i)` returns the address of input row i.
  template <class RowAt>
  void run_row(int64_t y, RowAt row_at, void* out) const {
    run_row(y, row_at, out, {0, input_.channels, input_.channels});
  }
  template <class RowAt>
  void run_row(int64_t y, RowAt row_at, void* out, Channels channels) const {
    DepthwiseRow row = row_;
    row.out = out, row.channels = channels;
    for (int64_t i = 0; i < input_.kernel[0]; ++i) {
      const int64_t from = y * input_.stride[0] - input_.pad_before[0] + i * input_.dilation[0];
      row.in[i] = from >= 0 && from < input_.in[0] ? row_at(from) : nullptr;
    }
    microkernel_(input_, row);
    activate(out, input_.out[1], channels.count, input_.channels);
  }

 private:
  void pack();

  HostMemory packed_;
  ConvInput input_ = {};
  DepthwiseRow row_ = {};
  DepthwiseMicrokernel microkernel_ = nullptr;
};

}  // namespace depute::xnnpack
