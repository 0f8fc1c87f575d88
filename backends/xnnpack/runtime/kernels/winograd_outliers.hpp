// Detects fp32 inputs on which Winograd's method would be much less accurate than a direct GEMM.
//
// The transforms mix all 6x6 pixels of a tile. If an output's 3x3 window does not contain a pixel,
// that pixel cancels out, but leaves a rounding error. So a pixel of 1e9, such as a marker for
// missing data, leaves an error of about 100 in outputs that should not depend on it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>

#include "blocked_gemm.hpp"

namespace depute::xnnpack {

// The largest allowed ratio of a tile's largest value to the largest value in one of its 3x3
// windows. Winograd's error is about 1e-6 of the first, so it stays below 1e-4 of the second.
constexpr float kMaxRatio = 64;
// A window of zeros, as left by padding or a mask, counts as having this magnitude. Otherwise any
// ordinary activation beside it would be an outlier.
constexpr float kMagnitudeOfZeros = 1;
// Scanning fewer floats than this takes less time than waking another thread.
constexpr int64_t kSerialScan = 32 << 10;

constexpr int64_t kInputSide = kTileSide + 2;

// `magnitudes` has the largest absolute value of each pixel of one image, and none exceeds
// `ceiling`. The tile's first output pixel is at (`top`, `left`).
inline bool tile_has_outlier(const ConvInput& w, const float* magnitudes, float ceiling,
                             int64_t top, int64_t left) {
  const auto at = [&](int64_t y, int64_t x) {
    const uint64_t row = top + y - w.pad_before[0], column = left + x - w.pad_before[1];
    const bool inside = row < uint64_t(w.in[0]) && column < uint64_t(w.in[1]);
    return inside ? magnitudes[row * w.in[1] + column] : 0;
  };
  // Every window contains one of the four central pixels, so this test clears most tiles.
  if (ceiling <= kMaxRatio * std::min({at(2, 2), at(2, 3), at(3, 2), at(3, 3)})) return false;
  float tile[kInputSide][kInputSide], largest = 0;
  for (int64_t y = 0; y < kInputSide; ++y) {
    for (int64_t x = 0; x < kInputSide; ++x) largest = std::max(largest, tile[y][x] = at(y, x));
  }
  for (int64_t y = 0; y < std::min(kTileSide, w.out[0] - top); ++y) {
    for (int64_t x = 0; x < std::min(kTileSide, w.out[1] - left); ++x) {
      float window = 0;
      for (int64_t tap = 0; tap < 9; ++tap)
        window = std::max(window, tile[y + tap / 3][x + tap % 3]);
      if (largest > kMaxRatio * (window ? window : kMagnitudeOfZeros)) return true;
    }
  }
  return false;
}

// For each input channel, the factor from 0 to 1 by which its values count in a pixel's magnitude.
// A channel with tiny weights, such as air pressure in pascals, may hold huge values that add
// little to the outputs. At full size they would hide an outlier in any other channel. `weights`
// has `rows` rows of `channels` values.
inline HostVector<float> channel_scales(const float* weights, int64_t rows, int64_t channels) {
  HostVector<float> scales(channels);
  for (const float* row = weights; row < weights + rows * channels; row += channels) {
    for (int64_t c = 0; c < channels; ++c) scales[c] = std::max(scales[c], std::abs(row[c]));
  }
  const float ordinary = *std::max_element(scales.begin(), scales.end()) / kMaxRatio;
  for (float& scale : scales) scale = scale < ordinary ? scale / ordinary : 1;
  return scales;
}

// Whether any tile has a value far larger than all values in one of its 3x3 windows. `images` is
// the batch size, and `scratch` must hold one float per input pixel.
inline bool has_outlier(Session& session, const WinogradMicrokernels& micro, const ConvInput& w,
                        int64_t images, const float* scales, float* scratch) {
  const int64_t area = w.in[0] * w.in[1], pixels = images * area;
  const int64_t parts = pixels * w.channels <= kSerialScan ? 1 : session.host->threads;
  std::atomic<float> smallest = INFINITY, largest = 0;
  session.parallel_for(parts, [&](size_t part, size_t) {
    const int64_t first = split_point(pixels, 1, part, parts),
                  end = split_point(pixels, 1, part + 1, parts);
    const MagnitudeRange range =
        micro.magnitudes(static_cast<const float*>(w.data) + first * w.channels, end - first,
                         w.channels, scales, scratch + first);
    for (float seen = smallest; range.smallest < seen;)
      smallest.compare_exchange_weak(seen, range.smallest);
    for (float seen = largest; range.largest > seen;)
      largest.compare_exchange_weak(seen, range.largest);
  });
  // If no pixel exceeds kMaxRatio times the smallest pixel, there is no outlier. This shortcut does
  // not hold if a window lies wholly in the padding.
  const bool has_empty_windows = std::max(w.pad_before[0], w.pad_before[1]) > 2 ||
                                 w.out[0] > w.in[0] + w.pad_before[0] ||
                                 w.out[1] > w.in[1] + w.pad_before[1];
  if (!has_empty_windows && largest <= kMaxRatio * smallest) return false;

  const int64_t tile_rows = ceil_div(w.out[0], kTileSide);
  std::atomic<bool> found = false;
  session.parallel_for(parts, [&](size_t part, size_t) {
    const int64_t end = split_point(images * tile_rows, 1, part + 1, parts);
    for (int64_t i = split_point(images * tile_rows, 1, part, parts); i < end && !found; ++i) {
      for (int64_t left = 0; left < w.out[1]; left += kTileSide) {
        if (tile_has_outlier(w, scratch + i / tile_rows * area, largest, i % tile_rows * kTileSide,
                             left)) {
          found = true;
        }
      }
    }
  });
  return found;
}

}  // namespace depute::xnnpack
