// Estimates how long a dispatch takes, so that submissions can be kept within the driver's timeout.
#pragma once

#include "shader_checks.hpp"

namespace depute::vulkan {

// The work of one workgroup, counted in multiply-adds on values that are in registers.
inline double work_of_group(const Dispatch& dispatch, const Parameters& parameters,
                            const Tuning& tuning) {
  constexpr double kLoad = 8;
  constexpr int kResultSizes = 18;
  const uint32_t* p = parameters.shader_params;
  const auto volume = [&](int at) { return std::max(1.0 * p[at] * p[at + 1] * p[at + 2], 1.0); };
  const double taps = 1.0 * option(dispatch, kKernelOption) * option(dispatch, kKernelOption + 1) *
                      option(dispatch, kKernelOption + 2);
  const double lanes = has_lanes(dispatch) ? option(dispatch, 0) : 1;
  const double epilogue = kLoad * (1 + dispatch.operands.size() + dispatch.code.size());
  const auto is = [&](const char* shader) { return dispatch.shader == shader; };
  if (const std::optional<Tile> tile = tile_of(tuning, p[0])) {
    if (is("matmul")) return tile->rows * tile->columns * (p[2] + epilogue);
    // The host does not know the mask, so this assumes that no key is masked.
    return tile->rows * (2.0 * p[2] * (p[3] + tile->columns) + tile->columns * epilogue);
  }
  double each = epilogue;
  if (is("matvec")) each += 2 * kLoad * p[2] / lanes;
  if (is("gemv")) each += 4 * (kLoad * p[2] + epilogue) / lanes;
  if (is("depthwise")) each = 4 * (epilogue + kLoad * taps);
  if (is("mask_end")) each += kLoad * p[0] / lanes;
  if (is("reduce")) each += kLoad * p[1] / lanes;
  if (is("normalize") || is("scan")) each += (3 * kLoad + epilogue) * p[0] / lanes;
  if (is("pool")) each += kLoad * std::max(taps, volume(kInputSizes) / volume(kResultSizes));
  if (is("resize")) each += 8 * kLoad;
  // An invocation computes 16 values. For each kernel tap, a value sums four channels from each of
  // the texture's p[1] layers, or from one layer if the convolution is depthwise (option 2).
  if (is("texture_conv")) each = 16 * (epilogue + 4 * taps * (option(dispatch, 2) ? 1 : p[1]));
  return each * tuning.group_size;
}

}  // namespace depute::vulkan
