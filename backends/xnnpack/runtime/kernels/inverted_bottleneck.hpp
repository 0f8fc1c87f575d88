// Fuses MobileNet's block: an expanding convolution, a depthwise convolution and, optionally, a
// pointwise projection.
//
// A thread computes each row of the two large intermediate tensors just before the row is needed,
// so they never leave its cache. Two threads share a band of output rows and work from its ends
// until they meet, so that neither waits for a slower core.
#pragma once

#include <atomic>

#include "depthwise.hpp"

namespace depute::xnnpack {

class InvertedBottleneck final : public Operator {
 public:
  // `node` is the depthwise convolution. `project` may be null.
  InvertedBottleneck(Session& session, const Graph& graph, const Node& node, BlockedGemm& expand,
                     Depthwise& depthwise, BlockedGemm* project)
      : Operator(session, graph, node),
        expand_(expand),
        depthwise_(depthwise),
        project_(project),
        bands_(ceil_div(session.host->threads, 2)),
        ring_rows_(rows_spanned(node.window)) {
    const ConvInput& w = depthwise.input();
    pixel_bytes_ = w.channels * graph.input(node).element_size();
    slot_bytes_ = round_up(std::max(w.in[1], w.out[1]) * pixel_bytes_ + DEPUTE_OVERREAD, 64);
    gemm_offset_ = (ring_rows_ + 1) * slot_bytes_;
  }

  // Whether fusing is faster: the expanded tensor must be too large for the cache, and the rows
  // that neighbouring threads both compute must be a small part of it.
  static bool pays_off(const Session& session, const Graph& graph, const Node& depthwise) {
    constexpr size_t kCache = 512 << 10;
    const Value& expanded = graph.input(depthwise);
    const size_t threads = session.host->threads, rows = expanded.shape[0] * expanded.shape[1];
    const size_t span = rows_spanned(depthwise.window);
    return expanded.bytes() > threads * kCache / 2 && rows >= 4 * threads * (span - 1) &&
           span * (expanded.bytes() / rows) <= 2 * kCache && expanded.shape[2] >= 2 * kMR;
  }

  ScratchSize scratch_size() const override {
    const ScratchSize project = project_ ? project_->scratch_size() : ScratchSize();
    return {gemm_offset_ + expand_.scratch_size().at_least(project).per_thread};
  }

  Access access() const override {
    Access access = expand_.access();
    access.overwritable.clear();
    access.writes = {depthwise_.result()};
    if (!project_) return access;
    const Access last = project_->access();
    access.reads.insert(access.reads.end(), last.reads.begin() + 1, last.reads.end());
    access.writes = last.writes;
    return access;
  }

  void run(void* const* data) override {
    const int64_t rows = graph_.output(node_).shape[0] * depthwise_.input().out[0];
    const int64_t threads = session_.host->threads;
    const auto start = [&](int64_t band) { return rows * std::min(2 * band, threads) / threads; };
    for (size_t band = 0; band < bands_.size(); ++band)
      bands_[band].remaining = start(band + 1) - start(band);
    session_.parallel_for(threads, [&](size_t task, size_t thread) {
      const size_t band = task / 2;
      const bool upwards = task % 2;
      run_band(data, upwards ? start(band + 1) - 1 : start(band), upwards ? -1 : 1, bands_[band],
               session_.scratch(thread));
    });
  }

 private:
  struct alignas(64) Band {
    // The number of rows that neither thread has taken.
    std::atomic<int64_t> remaining;
  };

  static int64_t rows_spanned(const Window& w) {
    return int64_t{w.dilation[0]} * (w.kernel[0] - 1) + 1;
  }

  void run_band(void* const* data, int64_t row, int64_t direction, Band& band,
                char* scratch) const {
    const ConvInput& w = depthwise_.input();
    Operands expanding = expand_.operands(data);
    Operands projecting = project_ ? project_->operands(data) : Operands{};
    char *filtered = scratch + ring_rows_ * slot_bytes_, *gemm_scratch = scratch + gemm_offset_;
    // The expanded rows [held, held_end) are in the ring. Rows are numbered across the batch.
    int64_t held = 0, held_end = 0;
    for (; band.remaining.fetch_sub(1, std::memory_order_relaxed) > 0; row += direction) {
      const int64_t image = row / w.out[0] * w.in[0], y = row % w.out[0];
      const auto slot = [&](int64_t at) {
        return scratch + (image + at) % ring_rows_ * slot_bytes_;
      };
      const int64_t top = y * w.stride[0] - w.pad_before[0];
      const int64_t begin = std::max<int64_t>(top, 0), end = std::min(top + ring_rows_, w.in[0]);
      for (int64_t at = begin; at < end; ++at) {
        if (image + at >= held && image + at < held_end) continue;
        const int64_t pixel = (image + at) * w.in[1];
        expanding.out = tensor_base(slot(at), pixel, pixel_bytes_);
        expand_.run_pixels(expanding, pixel, w.in[1], gemm_scratch);
      }
      held = image + begin, held_end = image + end;
      const int64_t pixel = row * w.out[1];
      if (!project_) {
        depthwise_.run_row(y, slot,
                           static_cast<char*>(data[depthwise_.result()]) + pixel * pixel_bytes_);
        continue;
      }
      depthwise_.run_row(y, slot, filtered);
      projecting.in = tensor_base(filtered, pixel, pixel_bytes_);
      project_->run_pixels(projecting, pixel, w.out[1], gemm_scratch);
    }
  }

  BlockedGemm& expand_;
  Depthwise& depthwise_;
  BlockedGemm* project_;
  std::vector<Band> bands_;
  // A thread's scratch holds a ring of expanded rows, one depthwise output row, and GEMM scratch.
  int64_t ring_rows_;
  size_t pixel_bytes_, slot_bytes_, gemm_offset_;
};

}  // namespace depute::xnnpack
