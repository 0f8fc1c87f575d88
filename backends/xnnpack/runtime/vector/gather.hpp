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
  // The windows from here on, and before there, are each one run of a row of the image.
  const int64_t inner = (w.before[1] + w.stride[1] - 1) / w.stride[1];
  const int64_t outer =
      w.dilation[1] == 1 ? (w.in[1] + w.before[1] - w.kernel[1] + w.stride[1]) / w.stride[1] : 0;
  const int64_t pixel_step = step * Kind::kPerWord, window_step = w.stride[1] * w.channels;
  const auto copy = [](const auto* from, Stored* to, int64_t items) __attribute__((always_inline)) {
    int64_t i = 0;
    do Kind::copy(from + i, to + i);
    while ((i += kItems) < items);
  };
  const auto pad = [&](Stored* to, int64_t items) __attribute__((always_inline)) {
    for (int64_t i = 0; i < items; i += kItems) store(to + i, padding);
  };
  while (count > 0) {
    const int64_t end = min(w.out[1], x + count);
    for (int64_t i = 0, top = y * w.stride[0] - w.before[0]; i < w.kernel[0];
         ++i, top += w.dilation[0]) {
      Stored* to = reinterpret_cast<Stored*>(rows) + i * run;
      const bool is_inside = top >= 0 && top < w.in[0];
      for (int64_t at = x; at < end;) {
        const int64_t left = at * w.stride[1] - w.before[1];
        if (is_inside && at >= inner && at < outer) {
          const auto* from = image + top * line + left * w.channels;
          for (const int64_t last = min(end, outer); at < last;
               ++at, from += window_step, to += pixel_step)
            copy(from, to, run);
          continue;
        }
        for (int64_t j = 0, from = left; j < w.kernel[1]; ++j, from += w.dilation[1]) {
          if (is_inside && from >= 0 && from < w.in[1]) {
            copy(image + top * line + from * w.channels, to + j * w.channels, w.channels);
          } else {
            pad(to + j * w.channels, w.channels);
          }
        }
        ++at, to += pixel_step;
      }
    }
    count -= end - x, rows += (end - x) * step;
    x = 0;
    if (++y == w.out[0]) y = 0, image += w.in[0] * line;
  }
}

}  // namespace
}  // namespace depute::xnnpack
