// im2col: copies each window of an NHWC image to one row of a matrix, as [kernel y][kernel x][c].
#pragma once

#include "packing.hpp"

namespace depute::xnnpack {
namespace {

// Every copy writes whole vectors, so it may overrun. The next copy overwrites the excess.
template <class Traits>
void im2col(const ConvInput& input, int64_t first, int64_t count, int32_t zero_point, Group32* rows,
            int64_t stride) {
  using Stored = typename Traits::Stored;
  constexpr int64_t kElements = kLanes<Stored>;
  const ConvInput w = input;
  const int64_t row_size = w.in[1] * w.channels, run = w.kernel[1] * w.channels;
  const Vector<Stored> padding = splat(Stored(zero_point));
  // A pointwise convolution has one pixel per window.
  if (w.kernel[0] * w.kernel[1] * w.stride[0] * w.stride[1] == 1 && w.in[0] == w.out[0] &&
      w.in[1] == w.out[1]) {
    const auto* pixel = static_cast<const typename Traits::Element*>(w.data) + first * run;
    for (; count > 0; --count, rows += stride, pixel += run) {
      for (int64_t i = 0; i < run; i += kElements) {
        Traits::copy(pixel + i, reinterpret_cast<Stored*>(rows) + i);
      }
    }
    return;
  }
  int64_t x = first % w.out[1], y = first / w.out[1] % w.out[0];
  const auto* image = static_cast<const typename Traits::Element*>(w.data) +
                      first / w.out[1] / w.out[0] * w.in[0] * row_size;
  // For output columns in [inner, outer), each row of the window is contiguous in the image.
  const int64_t inner = (w.pad_before[1] + w.stride[1] - 1) / w.stride[1];
  const int64_t outer = w.dilation[1] == 1
                            ? (w.in[1] + w.pad_before[1] - w.kernel[1] + w.stride[1]) / w.stride[1]
                            : 0;
  const int64_t pixel_stride = stride * Traits::kKR, window_stride = w.stride[1] * w.channels;
  const auto copy = [](const auto* from, Stored* to, int64_t elements)
                        __attribute__((always_inline)) {
                          int64_t i = 0;
                          do Traits::copy(from + i, to + i);
                          while ((i += kElements) < elements);
                        };
  const auto pad = [&](Stored* to, int64_t elements) __attribute__((always_inline)) {
    for (int64_t i = 0; i < elements; i += kElements) store(to + i, padding);
  };
  while (count > 0) {
    const int64_t end = min(w.out[1], x + count);
    for (int64_t i = 0, top = y * w.stride[0] - w.pad_before[0]; i < w.kernel[0];
         ++i, top += w.dilation[0]) {
      Stored* to = reinterpret_cast<Stored*>(rows) + i * run;
      const bool is_inside = top >= 0 && top < w.in[0];
      for (int64_t at = x; at < end;) {
        const int64_t left = at * w.stride[1] - w.pad_before[1];
        if (is_inside && at >= inner && at < outer) {
          const auto* from = image + top * row_size + left * w.channels;
          for (const int64_t last = min(end, outer); at < last;
               ++at, from += window_stride, to += pixel_stride)
            copy(from, to, run);
          continue;
        }
        for (int64_t j = 0, from = left; j < w.kernel[1]; ++j, from += w.dilation[1]) {
          if (is_inside && from >= 0 && from < w.in[1]) {
            copy(image + top * row_size + from * w.channels, to + j * w.channels, w.channels);
          } else {
            pad(to + j * w.channels, w.channels);
          }
        }
        ++at, to += pixel_stride;
      }
    }
    count -= end - x, rows += (end - x) * stride;
    x = 0;
    if (++y == w.out[0]) y = 0, image += w.in[0] * row_size;
  }
}

}  // namespace
}  // namespace depute::xnnpack
