// Validates the values that the shaders trust. robustBufferAccess bounds buffer accesses, but only
// these checks bound shared memory accesses, array indices and loop counts.
#pragma once

#include "pipelines.hpp"

namespace depute::vulkan {

constexpr uint64_t kMaxLanes = 64, kMaxIndices = 4;
// A loop that counts up to this value, with an increment of at most one tile, cannot overflow.
constexpr uint64_t kMaxLoopCount = INT32_MAX - 1024;
// The indices at which shaders/window.glsl reads its kernel size, input sizes and dilation.
constexpr int kKernelOption = 5, kInputSizes = 12, kDilation = 27;
// Indices into a dispatch's options (its specialization constants). kWideValuesOption is
// attention's, and says that the values have over 64 columns. The others belong to the GEMM
// shaders. No shader reads kLargeOption or kWideValuesOption: the runtime uses them to choose tile
// sizes.
constexpr int kBitsOption = 1, kVectorsOption = 8, kDivisorOption = 9, kInt8Option = 11,
              kLargeOption = 13, kWideValuesOption = 4;
// kMaxSpan is the most input columns that a depthwise invocation holds in registers. kMaxKeys is
// the most attention keys, so that a key's position is exact in fp32.
constexpr uint64_t kMaxSpan = 32, kMaxKeys = 1 << 24;

inline bool uses_shader(const Dispatch& dispatch, std::initializer_list<const char*> shaders) {
  return std::find(shaders.begin(), shaders.end(), dispatch.shader) != shaders.end();
}

inline uint64_t option(const Dispatch& dispatch, size_t index) {
  return index < dispatch.options.size() ? dispatch.options[index] : 0;
}

inline uint64_t saturating_product(std::initializer_list<uint64_t> factors) {
  uint64_t all = 1;
  for (const uint64_t factor : factors) all = std::min<uint64_t>(all, UINT32_MAX) * factor;
  return all;
}

// In these shaders, several invocations (lanes) share a row. Option 0 is the number of lanes.
inline bool has_lanes(const Dispatch& dispatch) {
  return uses_shader(dispatch, {"gemv", "mask_end", "matvec", "normalize", "reduce", "scan"});
}

inline bool loops_end(const Dispatch& dispatch, const uint32_t* shader_params) {
  if (uses_shader(dispatch, {"attention"})) {
    return *std::max_element(shader_params, shader_params + 4) <= kMaxLoopCount &&
           shader_params[2] <= kMaxKeys;
  }
  if (uses_shader(dispatch, {"mask_end"})) return shader_params[0] <= kMaxKeys;
  if (uses_shader(dispatch, {"gemv", "matmul", "matvec", "reduce"})) {
    return std::max({shader_params[0], shader_params[1], shader_params[2]}) <= kMaxLoopCount;
  }
  for (int dim = 0; dim < 3 && uses_shader(dispatch, {"pool"}); ++dim) {
    const uint64_t dilation = shader_params[kDilation + dim];
    if (dilation == 0 || dilation + shader_params[kInputSizes + dim] > kMaxLoopCount) return false;
  }
  return true;
}

// The number of values that a dispatch writes. A scatter gives 0, since it may write any number.
inline uint64_t values_written(const Dispatch& dispatch, const Parameters& p) {
  if (uses_shader(dispatch, {"index"}) && option(dispatch, 1)) return 0;
  if (uses_shader(dispatch, {"attention", "matmul"}))
    return saturating_product({p.count, p.shader_params[0], p.shader_params[1]});
  const uint64_t rows = has_lanes(dispatch) ? p.count / option(dispatch, 0) : p.count;
  return uses_shader(dispatch, {"normalize", "scan"})
             ? saturating_product({rows, p.shader_params[0]})
             : rows;
}

// Checks a dispatch's specialization constants, before the driver compiles with them.
inline void check_options(const Dispatch& dispatch) {
  const uint64_t first = option(dispatch, 0);
  check_blob(!has_lanes(dispatch) || (first && first <= kMaxLanes && !(first & (first - 1))),
             "a dispatch's lanes are not a power of two up to 64");
  check_blob(!uses_shader(dispatch, {"index"}) || first <= kMaxIndices,
             "a dispatch has too many indices");
  check_blob(
      saturating_product({option(dispatch, kKernelOption), option(dispatch, kKernelOption + 1),
                          option(dispatch, kKernelOption + 2)}) <= kMaxLoopCount,
      "a window is too large");
  if (!uses_shader(dispatch, {"depthwise"})) return;
  const uint64_t dilation = option(dispatch, 1), width = option(dispatch, kKernelOption + 2);
  check_blob(first && dilation && width && option(dispatch, kKernelOption + 1) &&
                 std::max({first, dilation, width}) <= kMaxSpan &&
                 3 * first + (width - 1) * dilation < kMaxSpan,
             "a depthwise window is empty or too wide");
}

// Checks a dispatch's parameters, once they have been evaluated for a run's sizes.
inline void check_parameters(const Blob& blob, const Dispatch& dispatch,
                             const Parameters& parameters) {
  if (parameters.count == 0) return;
  uint64_t capacity = blob.storages[dispatch.result.storage].count;
  if (dispatch.result_texture != kNone) {
    const auto& extent = blob.storages[dispatch.result_texture].extent;
    capacity = std::max(capacity, saturating_product({extent[0], extent[1], extent[2]}));
  }
  check_blob(values_written(dispatch, parameters) <= capacity,
             "a dispatch writes more than its result holds");
  check_blob(!has_lanes(dispatch) || parameters.count % option(dispatch, 0) == 0,
             "a row lacks some lanes");
  check_blob(loops_end(dispatch, parameters.shader_params), "a dispatch's loop would not end");
}

}  // namespace depute::vulkan
