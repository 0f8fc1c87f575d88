// The base of the fp32 and the quantized GEMM, in which each row is one output pixel or token.
#pragma once

#include "blocked_gemm.hpp"

namespace depute::xnnpack {

class DirectGemm : public BlockedGemm {
 public:
  using BlockedGemm::BlockedGemm;

  // Marks this GEMM as only the fallback of a Winograd convolution. A fallback seldom runs, so from
  // the next `reshape` on it does not prepack its weights.
  void set_is_fallback(bool is_fallback) { may_prepack_ = !is_fallback; }
  void set_output(const FusedOutput& output) { output_ = output; }
  // Returns microkernel arguments that describe only the epilogue, for all rows of these columns.
  Gemm epilogue_for(const Operands& operands, int64_t column, int64_t columns) const {
    const WeightBlock block = {column, columns, 0, blocking_.k_size};
    return gemm_for(operands, {0, blocking_.rows, block, nullptr, nullptr, nullptr, {}});
  }

 protected:
  // Chooses the block sizes. Sizes count 32-bit words of packed data (one float, or four int8).
  // `packed_row_size` is 0 if the input matrix, A, is read in place.
  Blocking direct_blocking(int64_t k_size, int64_t max_kc, int64_t packed_row_size) const {
    // These limits suit an L2 cache of 512 KiB or more.
    constexpr int64_t kMaxPrepacked = 64 << 10, kMaxPackedA = 128 << 10;
    // Microkernels may write this far past the end of a packed row of A.
    constexpr int64_t kOverwrite = 16;
    const Shape& shape = graph_.output(node_).shape;
    const int64_t columns = shape.back(), rows = count(shape) / columns;
    // Prepack less for dynamically quantized layers. They often have so few rows that they run as a
    // GEMV, which reads unpacked weights.
    const int64_t limit = node_.dynamic_dims ? kMaxPrepacked / 16 : kMaxPrepacked;
    const bool prepacks = round_up(columns, kColumnUnit) * k_size <= limit;
    const int64_t mc =
        prepacks ? 48 : std::clamp<int64_t>(kMaxPackedA / (packed_row_size + 1), 96, 768);
    if (rows <= kMaxGemvRows && !prepacks) max_kc = k_size;
    const int64_t kc = round_up(ceil_div(k_size, ceil_div(k_size, max_kc)), 16);
    // A stride of an odd number of cache lines spreads the rows over the cache's sets.
    const int64_t stride = packed_row_size ? round_up(packed_row_size + kOverwrite, 16) | 16 : 0;
    return {rows, columns, k_size, mc, kc, prepacks && may_prepack_, stride};
  }
  virtual Gemm gemm_for(const Operands&, const BlockWork&) const = 0;

 private:
  bool may_prepack_ = true;
};

bool suits_winograd(const Session& session, const Node& node);

// Wraps `direct` in a Winograd convolution if the node suits one, and otherwise returns `direct`.
std::unique_ptr<Operator> with_winograd(Session& session, const Graph& graph, const Node& node,
                                        const WinogradMicrokernels&,
                                        std::unique_ptr<DirectGemm> direct);

}  // namespace depute::xnnpack
