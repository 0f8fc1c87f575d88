// Computes one output row of an NHWC depthwise convolution, a vector of channels at a time.
//
// The sums of all windows that overlap the current input column stay in registers, so each input
// pixel is loaded once. int8 is computed in fp32, which holds a sum of so few products exactly.
#pragma once

#include "int8_convert.hpp"

namespace depute::xnnpack {
namespace {

// A dilated row must have stride 1. It is computed as `dilation` interleaved undilated rows.
template <class T, int Kernel, int Stride>
void depthwise_row(const ConvInput& input, const DepthwiseRow& given) {
  constexpr int kOpen = (Kernel + Stride - 1) / Stride;
  constexpr bool kIsFloat = sizeof(T) == sizeof(float);
  const DepthwiseRow row = given;
  const int64_t channels = row.channels.count, padded = round_up(input.channels, kColumnUnit);
  const int64_t dilation = input.dilation[1], pad_before = input.pad_before[1];
  const int64_t in_pixel = row.channels.in_stride, in_stride = dilation * in_pixel;
  const int64_t out_pixel = input.channels, out_stride = dilation * out_pixel;
  const uint64_t row_size = input.in[1] * in_pixel;
  const int64_t out_line = input.out[1] * out_pixel;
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
        // The sums of the windows in progress. open[0] is the next to be complete.
        Floats open[kOpen];
        DEPUTE_UNROLL
        for (int m = 0; m < kOpen; ++m) open[m] = bias;
        const int64_t start = phase - (kOpen - 1) * dilation;
        int64_t from = (start * Stride - pad_before + (Kernel - Stride) * dilation) * in_pixel;
        for (int64_t to = start * out_pixel; to < out_line; to += out_stride) {
          DEPUTE_UNROLL
          for (int tap = Kernel - Stride; tap < Kernel; ++tap, from += in_stride) {
            if (__builtin_expect(uint64_t(from) >= row_size, false)) continue;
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
              store_int8(out, open[0] * scale, row.low, row.high, row.out_zero, channels - c);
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
