// Group norm on a tensor whose last dim holds the channels.
//
// A first pass finds each channel's mean and sum of squared deviations (its moments) in each block
// of pixels. Those are combined for each group, and a second pass normalizes the pixels.
#include "activation.hpp"

namespace depute::xnnpack {
namespace {

class GroupNorm final : public ActivatingOperator {
 public:
  using ActivatingOperator::ActivatingOperator;

  void reshape() override {
    ActivatingOperator::reshape();
    const Shape& shape = graph_.input(node_).shape;
    images_ = shape[0], channels_ = shape.back(), pixels_ = count(shape) / images_ / channels_;
    block_pixels_ = std::clamp<int64_t>(kBlockFloats / channels_, 32, 512);
    blocks_ = ceil_div(pixels_, block_pixels_);
  }
  Access access() const override { return {node_.inputs, {result()}, {node_.inputs[0]}}; }
  ScratchSize scratch_size() const override {
    return {0, count({size_t(images_), size_t(blocks_), 2, size_t(channels_), sizeof(float)})};
  }

  void run(void* const* data) override {
    const auto input = [&](size_t i) { return static_cast<const float*>(data[node_.inputs[i]]); };
    session_.parallel_for(images_ * blocks_, [&](size_t block, size_t) {
      microkernels().f32.column_moments(input(0) + offset(block), pixels_in(block), channels_,
                                        moments(block), moments(block) + channels_);
    });
    const size_t groups = node_.window.groups;
    session_.parallel_for(images_ * groups,
                          [&](size_t i, size_t) { combine(i / groups, i % groups, input(1)); });
    session_.parallel_for(images_ * blocks_, [&](size_t block, size_t) {
      scale(block, input(0), input(2), static_cast<float*>(data[result()]));
    });
  }

 private:
  // A block of this many floats stays in the L2 cache, and a tile stays in L1.
  static constexpr int64_t kBlockFloats = 32 << 10, kTileFloats = 2 << 10;

  // Blocks are numbered across the batch.
  int64_t offset(int64_t block) const {
    return (block / blocks_ * pixels_ + block % blocks_ * block_pixels_) * channels_;
  }
  int64_t pixels_in(int64_t block) const {
    return std::min(block_pixels_, pixels_ - block % blocks_ * block_pixels_);
  }
  // The block's mean for each channel, then its sum of squared deviations for each channel.
  float* moments(int64_t block) const {
    return reinterpret_cast<float*>(session_.shared_scratch()) + block * 2 * channels_;
  }

  // Replaces the moments of the image's first block by each channel's mean and scale.
  void combine(int64_t image, int64_t group, const float* weight) const {
    const int64_t members = channels_ / node_.window.groups, first = group * members;
    const auto average = [&](auto term) {
      double total = 0;
      for (int64_t block = image * blocks_; block < (image + 1) * blocks_; ++block) {
        const float* m = moments(block);
        const double pixels = pixels_in(block);
        for (int64_t c = first; c < first + members; ++c)
          total += term(pixels, m[c], m[channels_ + c]);
      }
      return total / (pixels_ * members);
    };
    const double mean = average([](double pixels, double m, double) { return pixels * m; });
    const double variance = average([&](double pixels, double m, double squares) {
      return squares + pixels * (m - mean) * (m - mean);
    });
    float* terms = moments(image * blocks_);
    for (int64_t c = first; c < first + members; ++c) {
      terms[c] = mean, terms[channels_ + c] = weight[c] / std::sqrt(variance + node_.scalar);
    }
  }

  void scale(int64_t block, const float* in, const float* bias, float* out) const {
    const float* terms = moments(block / blocks_ * blocks_);
    const int64_t tile = ceil_div(kTileFloats, channels_), pixels = pixels_in(block);
    for (int64_t done = 0; done < pixels; done += tile) {
      const int64_t at = offset(block) + done * channels_, rows = std::min(tile, pixels - done);
      const auto apply = [&](RowFunction function, const float* x, const float* by_channel) {
        microkernels().f32.rowwise({function,
                                    rows,
                                    channels_,
                                    {x + at, channels_, false},
                                    {by_channel, 0, false},
                                    out + at,
                                    channels_});
      };
      apply(RowFunction::kSubtract, in, terms);
      apply(RowFunction::kMultiply, out, terms + channels_);
      apply(RowFunction::kAdd, out, bias);
      activate(out + at, rows, channels_, channels_);
    }
  }

  int64_t images_ = 0, pixels_ = 0, channels_ = 0, block_pixels_ = 0, blocks_ = 0;
};

}  // namespace

std::unique_ptr<Operator> make_group_norm(Session& session, const Graph& graph, const Node& node) {
  return node.op == Op::kGroupNorm ? std::make_unique<GroupNorm>(session, graph, node) : nullptr;
}

}  // namespace depute::xnnpack
