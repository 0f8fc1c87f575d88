#include "settings.hpp"

#include <algorithm>
#include <initializer_list>

namespace depute::vulkan {
namespace {

constexpr uint64_t kMostLanes = 64, kMostIndices = 4;
// A loop that counts up to this in steps of a tile or less does not wrap around.
constexpr uint64_t kLongestLoop = INT32_MAX - 1024;
// As in shaders/window.glsl.
constexpr int kKernelOption = 5, kInputSizes = 12, kDilation = 27;

bool is(const Step& step, std::initializer_list<const char*> shaders) {
  return std::find(shaders.begin(), shaders.end(), step.shader) != shaders.end();
}

uint64_t option(const Step& step, size_t index) {
  return index < step.options.size() ? step.options[index] : 0;
}

// It stops growing where it is too large for any purpose.
uint64_t product(std::initializer_list<uint64_t> factors) {
  uint64_t all = 1;
  for (const uint64_t factor : factors) all = std::min<uint64_t>(all, UINT32_MAX) * factor;
  return all;
}

bool has_lanes(const Step& step) { return is(step, {"matvec", "normalize", "reduce", "scan"}); }

bool loops_end(const Step& step, const uint32_t* own) {
  if (is(step, {"matmul", "matvec", "reduce"})) {
    return std::max({own[0], own[1], own[2]}) <= kLongestLoop;
  }
  for (int dim = 0; dim < 3 && is(step, {"pool"}); ++dim) {
    const uint64_t dilation = own[kDilation + dim];
    if (dilation == 0 || dilation + own[kInputSizes + dim] > kLongestLoop) return false;
  }
  return true;
}

// How many values the dispatch writes, or 0 if that says nothing about its result's size.
uint64_t values_written(const Step& step, const Parameters& p) {
  if (is(step, {"index"}) && option(step, 1)) return 0;
  if (is(step, {"matmul"})) return product({p.count, p.own[0], p.own[1]});
  const uint64_t rows = has_lanes(step) ? p.count / option(step, 0) : p.count;
  return is(step, {"normalize", "scan"}) ? product({rows, p.own[0]}) : rows;
}

}  // namespace

void check_options(const Step& step) {
  const uint64_t first = option(step, 0);
  require(!has_lanes(step) || (first && first <= kMostLanes && !(first & (first - 1))),
          "a step's lanes are not a power of two up to 64");
  require(!is(step, {"index"}) || first <= kMostIndices, "a step has too many indices");
  require(product({option(step, kKernelOption), option(step, kKernelOption + 1),
                   option(step, kKernelOption + 2)}) <= kLongestLoop,
          "a window is too large");
}

void check_parameters(const Blob& blob, const Step& step, const Parameters& parameters) {
  if (parameters.count == 0) return;
  uint64_t room = blob.storages[step.result.storage].count;
  if (step.result_texture != kNone) {
    const auto& extent = blob.storages[step.result_texture].extent;
    room = std::max(room, product({extent[0], extent[1], extent[2]}));
  }
  require(values_written(step, parameters) <= room, "a step makes more than its result holds");
  require(!has_lanes(step) || parameters.count % option(step, 0) == 0, "a row lacks some lanes");
  require(loops_end(step, parameters.own), "a step's loop would not end");
}

}  // namespace depute::vulkan
