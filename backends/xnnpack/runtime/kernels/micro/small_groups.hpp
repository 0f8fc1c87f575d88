// Computes one output row of an NHWC convolution whose groups are too small for a GEMM.
//
// A vector holds the outputs of one or more whole groups. For each input of a group, a shuffle
// gives every lane that input of its own group, so no value meets another group's weights.
#pragma once

#include <utility>

#include "packing.hpp"

namespace depute::xnnpack {
namespace {

template <int Inputs, int Outputs, size_t Input, size_t... Lane>
DEPUTE_INLINE Floats input_of_each_group(Floats x, std::index_sequence<Lane...>) {
  return Floats{x[Lane / Outputs * Inputs + Input]...};
}

template <int Outputs, size_t... Input>
DEPUTE_INLINE void add_products(Floats& sum, Floats x, const Floats* weights,
                                std::index_sequence<Input...>) {
  constexpr std::make_index_sequence<kWidth> kEachLane;
  ((sum += input_of_each_group<sizeof...(Input), Outputs, Input>(x, kEachLane) * weights[Input]),
   ...);
}

// Each group has `Inputs` input channels and `Outputs` output channels.
template <int Inputs, int Outputs>
void small_groups_row(const ConvInput& input, const SmallGroupsRow& row) {
  // This many output pixels share each load of the weights.
  constexpr int kPixels = 7;
  const ConvInput w = input;
  const int64_t outputs = w.channels / Inputs * Outputs;
  const int64_t block_size = (1 + w.kernel[0] * w.kernel[1] * Inputs) * kColumnUnit;
  const int64_t top = row.y * w.stride[0] - w.pad_before[0], step = w.stride[1] * w.channels;
  const uint64_t row_size = w.in[1] * w.channels;
  for (int64_t x = 0; x < w.out[1]; x += kPixels) {
    const int64_t left = (x * w.stride[1] - w.pad_before[1]) * w.channels;
    for (int64_t c = 0; c < outputs; c += kWidth) {
      const float* packed = row.packed + c / kColumnUnit * block_size + c % kColumnUnit;
      Floats sums[kPixels];
      DEPUTE_UNROLL
      for (Floats& sum : sums) sum = load(packed);
      for (int64_t i = 0; i < w.kernel[0]; ++i) {
        const int64_t y = top + i * w.dilation[0];
        if (y < 0 || y >= w.in[0]) continue;
        const float* in = row.image + y * row_size + c / Outputs * Inputs;
        const float* tap = packed + (1 + i * w.kernel[1] * Inputs) * kColumnUnit;
        for (int64_t j = 0; j < w.kernel[1]; ++j, tap += Inputs * kColumnUnit) {
          Floats weights[Inputs];
          DEPUTE_UNROLL
          for (int k = 0; k < Inputs; ++k) weights[k] = load(tap + k * kColumnUnit);
          int64_t from = left + j * w.dilation[1] * w.channels;
          DEPUTE_UNROLL
          for (int p = 0; p < kPixels; ++p, from += step) {
            if (__builtin_expect(uint64_t(from) >= row_size, false)) continue;  // in the padding
            add_products<Outputs>(sums[p], load(in + from), weights,
                                  std::make_index_sequence<Inputs>());
          }
        }
      }
      DEPUTE_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        if (x + p >= w.out[1]) continue;
        const Floats result = clamp(sums[p], splat(row.low), splat(row.high));
        store(row.out + (x + p) * outputs + c, result, outputs - c);
      }
    }
  }
}

SmallGroupsMicrokernel small_groups_for(int64_t inputs, int64_t outputs) {
  if (inputs == 1 && outputs == 1) return small_groups_row<1, 1>;
  if (inputs == 1 && outputs == 2) return small_groups_row<1, 2>;
  if (inputs == 1 && outputs == 4) return small_groups_row<1, 4>;
  if (inputs == 2 && outputs == 2) return small_groups_row<2, 2>;
  if (inputs == 4 && outputs == 4) return small_groups_row<4, 4>;
#if DEPUTE_VECTOR_BYTES >= 32
  if (inputs == 8 && outputs == 8) return small_groups_row<8, 8>;
#endif
  return nullptr;
}

}  // namespace
}  // namespace depute::xnnpack
