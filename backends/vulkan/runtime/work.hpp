// Estimates how long a dispatch takes, so that no submission nears the driver's watchdog.
#pragma once

#include "shader_checks.hpp"

namespace depute::vulkan {

// The side of the square of results that a workgroup of the tiled GEMM computes.
inline uint64_t tile_side(uint32_t group_size) { return group_size == 256 ? 64 : 32; }

// The work of one workgroup, counted in multiply-adds on values that are in registers.
inline double work_of_group(const Dispatch& dispatch, const Parameters& parameters,
                            uint32_t group_size) {
  constexpr double kLoad = 8;
  constexpr int kResultSizes = 18;
  const uint32_t* p = parameters.shader_params;
  const auto volume = [&](int at) { return std::max(1.0 * p[at] * p[at + 1] * p[at + 2], 1.0); };
  const double taps = 1.0 * option(dispatch, kKernelOption) * option(dispatch, kKernelOption + 1) *
                      option(dispatch, kKernelOption + 2);
  const double lanes = has_lanes(dispatch) ? option(dispatch, 0) : 1;
  const double epilogue = kLoad * (1 + dispatch.operands.size() + dispatch.code.size());
  const auto is = [&](const char* shader) { return dispatch.shader == shader; };
  if (is("matmul")) return tile_side(group_size) * tile_side(group_size) * (p[2] + epilogue);
  double each = epilogue;
  if (is("matvec")) each += 2 * kLoad * p[2] / lanes;
  if (is("reduce")) each += kLoad * p[1] / lanes;
  if (is("normalize") || is("scan")) each += (3 * kLoad + epilogue) * p[0] / lanes;
  if (is("pool")) each += kLoad * std::max(taps, volume(kInputSizes) / volume(kResultSizes));
  if (is("resize")) each += 8 * kLoad;
  // An invocation computes 16 values, each from four channels of each layer and tap.
  if (is("texture_conv")) each = 16 * (epilogue + 4 * taps * (option(dispatch, 2) ? 1 : p[1]));
  return each * group_size;
}

}  // namespace depute::vulkan
