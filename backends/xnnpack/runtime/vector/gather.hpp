// Copies the windows of a convolution into the rows of a matrix.
#pragma once

#include "products.hpp"

namespace depute::xnnpack {
namespace {

// Whole vectors are written, so each run overwrites what the one before it left past its end.
template <class Kind>
void gather(const Windows& windows, int64_t first, int64_t count, int32_t zero, Word* rows,
            int64_t step) {
  using Stored = typename Kind::Stored;
  constexpr int64_t kItems = kLanes<Stored>;
  const Windows w = windows;
  const int64_t line = w.in[1] * w.channels, run = w.kernel[1] * w.channels;
  const Vector<Stored> padding = splat(Stored(zero));
  if (w.kernel[0] * w.kernel[1] * w.stride[0] * w.stride[1] == 1 && w.in[0] == w.out[0] &&
      w.in[1] == w.out[1]) {
    const auto* pixel = static_cast<const typename Kind::Item*>(w.data) + first * run;
    for (; count > 0; --count, rows += step, pixel += run) {
      for (int64_t i = 0; i < run; i += kItems) {
        Kind::copy(pixel + i, reinterpret_cast<Stored*>(rows) + i);
      }
    }
    return;
  }
  int64_t x = first % w.out[1], y = first / w.out[1] % w.out[0];
  const auto* image = static_cast<const typename Kind::Item*>(w.data) +
                      first / w.out[1] / w.out[0] * w.in[0] * line;
  for (; count > 0; --count, rows += step) {
    auto* to = reinterpret_cast<Stored*>(rows);
    const auto copy = [&](int64_t at, int64_t items) __attribute__((always_inline)) {
      for (int64_t i = 0; i < items; i += kItems) Kind::copy(image + at + i, to + i);
      to += items;
    };
    const auto pad = [&](int64_t items) __attribute__((always_inline)) {
      for (int64_t i = 0; i < items; i += kItems) store(to + i, padding);
      to += items;
    };
    const int64_t left = x * w.stride[1] - w.before[1];
    const bool unbroken = w.dilation[1] == 1 && left >= 0 && left + w.kernel[1] <= w.in[1];
    for (int64_t i = 0, top = y * w.stride[0] - w.before[0]; i < w.kernel[0];
         ++i, top += w.dilation[0]) {
      if (top < 0 || top >= w.in[0]) {
        pad(run);
      } else if (unbroken) {
        copy(top * line + left * w.channels, run);
      } else {
        for (int64_t j = 0, at = left; j < w.kernel[1]; ++j, at += w.dilation[1]) {
          at < 0 || at >= w.in[1] ? pad(w.channels)
                                  : copy(top * line + at * w.channels, w.channels);
        }
      }
    }
    if (++x < w.out[1]) continue;
    x = 0;
    if (++y == w.out[0]) y = 0, image += w.in[0] * line;
  }
}

}  // namespace
}  // namespace depute::xnnpack
