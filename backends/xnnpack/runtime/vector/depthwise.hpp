// One row of a depthwise convolution. Each pixel is read once, and added to every window over it.
//
// int8 goes through floats, which hold these few products exactly.
#pragma once

#include "bytes.hpp"

namespace depute::xnnpack {
namespace {

// With a dilation, the stride is 1, and the row is done as that many interleaved ones.
template <class T, int Kernel, int Stride>
void depthwise_row(const Windows& windows, const DepthwiseRow& given) {
  constexpr int kOpen = (Kernel + Stride - 1) / Stride;
  constexpr bool kIsFloat = sizeof(T) == sizeof(float);
  const DepthwiseRow row = given;
  const int64_t channels = row.channels.count, padded = round_up(windows.channels, kLeastColumns);
  const int64_t dilation = windows.dilation[1], before = windows.before[1];
  const int64_t in_pixel = row.channels.in_step, in_step = dilation * in_pixel;
  const int64_t out_pixel = windows.channels, out_step = dilation * out_pixel;
  const uint64_t line = windows.in[1] * in_pixel;
  const int64_t out_line = windows.out[1] * out_pixel;
  const T* in[Kernel];
  bool padding = false;
  for (int i = 0; i < Kernel; ++i) in[i] = static_cast<const T*>(row.in[i]), padding |= !in[i];

  const auto each_channel = [&](auto has_padding) __attribute__((always_inline)) {
    for (int64_t c = 0; c < channels; c += kWidth) {
      const float* packed = row.packed + row.channels.first + c;
      const Floats bias = load(packed), scale = load(packed + padded);
      Floats weights[Kernel][Kernel];
      DEPUTE_UNROLL
      for (int i = 0; i < Kernel * Kernel; ++i) {
        weights[i / Kernel][i % Kernel] = load(packed + (2 + i) * padded);
      }
      for (int64_t phase = 0; phase < dilation; ++phase) {
        // The sums of the windows that have begun. The first is the next to end.
        Floats open[kOpen];
        DEPUTE_UNROLL
        for (int m = 0; m < kOpen; ++m) open[m] = bias;
        const int64_t start = phase - (kOpen - 1) * dilation;
        int64_t from = (start * Stride - before + (Kernel - Stride) * dilation) * in_pixel;
        for (int64_t to = start * out_pixel; to < out_line; to += out_step) {
          DEPUTE_UNROLL
          for (int tap = Kernel - Stride; tap < Kernel; ++tap, from += in_step) {
            if (__builtin_expect(uint64_t(from) >= line, false)) continue;
            DEPUTE_UNROLL
            for (int i = 0; i < Kernel; ++i) {
              if (has_padding() && !in[i]) continue;
              Floats x;
              if constexpr (kIsFloat) {
                x = load(in[i] + from + c);
              } else {
                x = __builtin_convertvector(widen(in[i] + from + c) - row.in_zero, Floats);
              }
              DEPUTE_UNROLL
              for (int m = 0; m < kOpen; ++m) {
                if (tap >= m * Stride) open[m] += x * weights[i][tap - m * Stride];
              }
            }
          }
          if (__builtin_expect(to >= 0, true)) {
            T* out = static_cast<T*>(row.out) + to + c;
            if constexpr (kIsFloat) {
              store(out, clamp(open[0], splat(row.low), splat(row.high)), channels - c);
            } else {
              store_steps(out, open[0] * scale, row.low, row.high, row.out_zero, channels - c);
            }
          }
          DEPUTE_UNROLL
          for (int m = 0; m < kOpen; ++m) open[m] = m + 1 < kOpen ? open[m + 1] : bias;
        }
      }
    }
  };
  padding ? each_channel([] { return true; }) : each_channel([] { return false; });
}

}  // namespace
}  // namespace depute::xnnpack
