#include "outliers.hpp"

#include <algorithm>
#include <atomic>

#include "blocked.hpp"

namespace depute::xnnpack {
namespace {

// Winograd's error is about 1e-6 of a tile's largest value. Up to this ratio, it stays below 1e-4
// of the largest value in each window.
constexpr float kLargestRatio = 64;
// A window of zeros, as padding or a mask leaves, has no scale of its own. Ordinary activations
// beside one are no outliers, so it counts as having this magnitude.
constexpr float kMagnitudeOfZeros = 1;
// Fewer floats are scanned in less time than it takes to wake another thread.
constexpr int64_t kSerialScan = 32 << 10;

constexpr int64_t kInputSide = kTileSide + 2;

// `magnitudes` are those of one image's pixels, and none is above `ceiling`. The tile's first
// output is at `top` and `left`.
bool tile_has_outlier(const Windows& w, const float* magnitudes, float ceiling, int64_t top,
                      int64_t left) {
  const auto at = [&](int64_t y, int64_t x) {
    const uint64_t row = top + y - w.before[0], column = left + x - w.before[1];
    const bool inside = row < uint64_t(w.in[0]) && column < uint64_t(w.in[1]);
    return inside ? magnitudes[row * w.in[1] + column] : 0;
  };
  // Each window holds one of the four central pixels, which settles most tiles.
  if (ceiling <= kLargestRatio * std::min({at(2, 2), at(2, 3), at(3, 2), at(3, 3)})) return false;
  float tile[kInputSide][kInputSide], largest = 0;
  for (int64_t y = 0; y < kInputSide; ++y) {
    for (int64_t x = 0; x < kInputSide; ++x) largest = std::max(largest, tile[y][x] = at(y, x));
  }
  for (int64_t y = 0; y < std::min(kTileSide, w.out[0] - top); ++y) {
    for (int64_t x = 0; x < std::min(kTileSide, w.out[1] - left); ++x) {
      float window = 0;
      for (int64_t tap = 0; tap < 9; ++tap)
        window = std::max(window, tile[y + tap / 3][x + tap % 3]);
      if (largest > kLargestRatio * (window ? window : kMagnitudeOfZeros)) return true;
    }
  }
  return false;
}

}  // namespace

bool has_outlier(Session& session, const WinogradRoutines& routines, const Windows& w,
                 int64_t images, float* scratch) {
  const int64_t area = w.in[0] * w.in[1], pixels = images * area;
  const int64_t parts = pixels * w.channels <= kSerialScan ? 1 : session.host->threads;
  std::atomic<float> smallest = INFINITY, largest = 0;
  session.in_parallel(parts, [&](size_t part, size_t) {
    const int64_t first = cut(pixels, 1, part, parts), end = cut(pixels, 1, part + 1, parts);
    const MagnitudeRange own =
        routines.magnitudes(static_cast<const float*>(w.data) + first * w.channels, end - first,
                            w.channels, scratch + first);
    for (float seen = smallest; own.smallest < seen;)
      smallest.compare_exchange_weak(seen, own.smallest);
    for (float seen = largest; own.largest > seen;)
      largest.compare_exchange_weak(seen, own.largest);
  });
  // If all pixels are within the ratio, so are all windows. The exception is a window that lies
  // wholly in the padding.
  const bool has_empty_windows = std::max(w.before[0], w.before[1]) > 2 ||
                                 w.out[0] > w.in[0] + w.before[0] ||
                                 w.out[1] > w.in[1] + w.before[1];
  if (!has_empty_windows && largest <= kLargestRatio * smallest) return false;

  const int64_t tile_rows = ceil_div(w.out[0], kTileSide);
  std::atomic<bool> found = false;
  session.in_parallel(parts, [&](size_t part, size_t) {
    const int64_t end = cut(images * tile_rows, 1, part + 1, parts);
    for (int64_t i = cut(images * tile_rows, 1, part, parts); i < end && !found; ++i) {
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
