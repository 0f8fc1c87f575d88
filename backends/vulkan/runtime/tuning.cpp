#include "tuning.hpp"

#include <cmath>

#include "shader_checks.hpp"

namespace depute::vulkan {
namespace {

// The fields of these two structs, except `least_load`, become the specialization constants that
// matmul.comp and attention.comp declare with TUNING.
struct GemmTile {
  // A workgroup has `down` x `across` invocations, each with `rows_each` x `columns_each` sums.
  // With cooperative matrices, it has that many subgroups, each with that many matrices of sums.
  // `cells` is the number of vectors along K that one step of the K loop reads per row or column.
  uint32_t rows_each, columns_each, down, across, cells, batch = 1, prefetch = 0, stages = 1;
  // With fewer workgroups per GPU core than this, the next smaller tile is faster.
  double least_load = 0;

  constexpr uint32_t rows() const { return down * rows_each; }
  constexpr uint32_t columns() const { return across * columns_each; }
};
struct AttentionTile {
  uint32_t teams, keys_each, quads_each;
};

// The tiles go from largest to smallest. The first is only for a GEMM that the blob marks as large.
using GemmTiles = std::array<GemmTile, 4>;

struct Family {
  uint32_t vendor;
  // The workgroup size and the shared memory that a device must allow for these tiles.
  uint32_t group_size, shared_bytes;
  GemmTiles gemm;
  AttentionTile attention;
  // Whether shared memory is no faster than the cache, so that staging operands in it is a loss.
  bool prefers_direct = false;
  GemmTiles cooperative = {{{4, 4, 2, 2, 4}, {2, 2, 2, 2, 4}}};
};

// NVIDIA's GEMM tiles were chosen by timing on an H100. The other tiles were chosen from the
// statistics that shader compilers report (see benchmarks/shaders).
// clang-format off
constexpr Family kFamilies[] = {
    {0x5143 /* Adreno */, 256, 32 << 10, {{{8, 8,  8, 16, 4}, {8, 8, 8,  8, 4}}}, { 8, 4, 2}},
    {0x13b5 /* Mali   */, 256, 32 << 10, {{{8, 4, 16, 16, 4}, {8, 4, 8, 16, 2}}}, { 8, 2, 1}, true},
    {0x1002 /* AMD    */, 256, 32 << 10, {{{8, 8, 16, 16, 4}, {8, 8, 8,  8, 4}}}, {16, 4, 2}},
    {0x10de /* NVIDIA */, 256, 48 << 10,
     {{{8, 8, 16, 16,  4, 4, 1, 2, 0.75},
       {4, 4,  8, 16,  8, 4, 1, 1, 1.5},
       {4, 2,  8, 16, 16, 2, 1, 1, 0.5},
       {2, 1,  8, 16, 32, 1, 1, 1}}},
     {16, 4, 2}, false,
     {{{4, 4, 2, 2,  4, 4, 1, 1, 1},
       {1, 1, 4, 2, 16, 4}}}},
};
// clang-format on
// The fallback for any other device. Its tiles fit the minimum limits that Vulkan guarantees.
constexpr Family kOtherFamily = {
    0, 128, 16 << 10, {{{8, 4, 8, 16, 4}, {4, 4, 8, 8, 2}}}, {4, 4, 1}};

constexpr uint32_t kTeamLanes = 16;
// The values assumed if a device does not report its cores, or if a GEMM's size is dynamic.
constexpr uint32_t kUsualCores = 16, kUsualSide = 256;

// Whether copying a K slice of the tile to shared memory divides evenly among `group` invocations.
constexpr bool has_equal_shares(const GemmTile& tile, uint32_t group) {
  const uint32_t rows = tile.rows(), columns = tile.columns();
  return group % rows == 0 && group % columns == 0 && group % tile.cells == 0 &&
         rows * tile.cells % group == 0 && columns * tile.cells % group == 0;
}

constexpr bool is_valid(const Family& family) {
  for (const GemmTile& tile : family.gemm) {
    if (tile.cells == 0) break;
    const uint32_t group = tile.down * tile.across;
    const uint32_t lines = tile.rows() + tile.columns();
    if (!has_equal_shares(tile, group) || group > family.group_size ||
        tile.columns_each % tile.batch != 0 || (family.prefers_direct && tile.columns_each != 4) ||
        16 * tile.stages * tile.cells * (lines + 4) + 32 > family.shared_bytes) {
      return false;
    }
  }
  const AttentionTile& tile = family.attention;
  return 16 * tile.teams * (kTeamLanes * (tile.keys_each + 2) + 5) + 16 <= family.shared_bytes;
}

static_assert([] {
  bool all = is_valid(kOtherFamily);
  for (const Family& family : kFamilies) all = all && is_valid(family);
  return all;
}());

bool has_room(const Device& device, uint32_t group_size, uint32_t shared_bytes) {
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  return limits.maxComputeSharedMemorySize >= shared_bytes &&
         limits.maxComputeWorkGroupInvocations >= group_size &&
         limits.maxComputeWorkGroupSize[0] >= group_size;
}

const Family& family_of(const Device& device) {
  for (const Family& family : kFamilies) {
    if (family.vendor == device.properties.vendorID &&
        has_room(device, family.group_size, family.shared_bytes)) {
      return family;
    }
  }
  return kOtherFamily;
}

bool is_fp16(const Blob& blob, const Dispatch& dispatch, size_t slot) {
  return slot < dispatch.operands.size() && blob.type_of(dispatch.operands[slot]) == kF16;
}

// Whether both operands of a GEMM are float matrices that allow aligned vec4 loads.
bool has_float_quads(const Dispatch& dispatch) {
  const uint64_t vectors = option(dispatch, kVectorsOption);
  return (vectors & 1) && (vectors & 6) && option(dispatch, kDivisorOption) >= 4 &&
         !option(dispatch, kBitsOption) && !option(dispatch, kInt8Option) &&
         !option(dispatch, kKernelOption);
}

// Whether a GEMM has enough of these tiles to keep the device busy.
bool fills_device(const Device& device, const Blob& blob, const Dispatch& dispatch,
                  const GemmTile& tile) {
  const auto known = [&](uint32_t size, double otherwise) {
    return blob.sizes[size].op == Size::kConstant ? blob.sizes[size].a : otherwise;
  };
  const auto tiles_along = [&](size_t param, uint32_t side) {
    if (param >= dispatch.shader_params.size()) return 0.0;
    return std::ceil(known(dispatch.shader_params[param], kUsualSide) / side);
  };
  const double tiles =
      known(dispatch.count, 1) * tiles_along(0, tile.rows()) * tiles_along(1, tile.columns());
  const uint32_t cores = device.features.cores ? device.features.cores : kUsualCores;
  return tile.least_load == 0 || tiles >= tile.least_load * cores;
}

Tuning with_tile(Path path, uint32_t group, const GemmTile& tile, uint32_t matrix_side = 0) {
  return {find_shader("matmul", path),
          group,
          {tile.rows_each, tile.columns_each, tile.down, tile.across, tile.cells, tile.batch,
           tile.prefetch, tile.stages, matrix_side}};
}

// Returns nothing if the device has no cooperative matrices, or if no tile suits its subgroups.
std::optional<Tuning> tune_cooperative(const Device& device, const Features& features,
                                       const Blob& blob, const Dispatch& dispatch) {
  const uint32_t side = features.matrix_side, subgroup = features.subgroup_size;
  if (!side || subgroup < side || !find_shader("matmul", Path::kCooperative)) return std::nullopt;
  const GemmTiles& tiles = family_of(device).cooperative;
  for (size_t i = option(dispatch, kLargeOption) ? 0 : 1; i < tiles.size() && tiles[i].cells; ++i) {
    GemmTile tile = tiles[i];
    const uint32_t group = tile.down * tile.across * subgroup;
    tile.down *= side;
    tile.across *= side;
    const uint32_t lines = tile.rows() + tile.columns();
    if (has_equal_shares(tile, group) && tile.batch * subgroup <= side * side &&
        has_room(device, group, 16 * lines * (tile.cells + 1) + 32) &&
        fills_device(device, blob, dispatch, tile)) {
      return with_tile(Path::kCooperative, group, tile, side);
    }
  }
  return std::nullopt;
}

Tuning tune_gemm(const Device& device, const Features& features, const Blob& blob,
                 const Dispatch& dispatch) {
  const bool is_int8 = option(dispatch, kInt8Option);
  if (!is_int8 && is_fp16(blob, dispatch, 0) &&
      (is_fp16(blob, dispatch, 1) || option(dispatch, kBitsOption))) {
    if (const auto tuning = tune_cooperative(device, features, blob, dispatch)) return *tuning;
  }
  const Family& family = family_of(device);
  const GemmTile* tile = &family.gemm[option(dispatch, kLargeOption) ? 0 : 1];
  while (!fills_device(device, blob, dispatch, *tile)) ++tile;
  const Path path = is_int8 && features.integer_dot                      ? Path::kIntegerDot
                    : family.prefers_direct && has_float_quads(dispatch) ? Path::kDirect
                                                                         : Path::kPlain;
  return with_tile(path, tile->down * tile->across, *tile);
}

}  // namespace

Tuning tune(const Device& device, const Features& features, const Blob& blob,
            const Dispatch& dispatch) {
  if (dispatch.shader == "matmul") return tune_gemm(device, features, blob, dispatch);
  const Shader* plain = find_shader(dispatch.shader, Path::kPlain);
  check_blob(plain, "a dispatch has an unknown shader");
  if (dispatch.shader == "attention") {
    const AttentionTile& tile = family_of(device).attention;
    const uint32_t quads = option(dispatch, kWideValuesOption) ? tile.quads_each : 1;
    return {plain, tile.teams * kTeamLanes, {tile.teams, tile.keys_each, quads}};
  }
  const Shader* shuffling = find_shader(dispatch.shader, Path::kSubgroups);
  const uint32_t subgroup = features.subgroup_size;
  // On a GPU that reports its cores, use the smallest workgroups, so that even a few rows are
  // spread over many cores.
  const uint32_t group = device.features.cores ? kMaxLanes : device.group_size;
  if (shuffling && subgroup && group % subgroup == 0 && option(dispatch, 0) > 1) {
    return {shuffling, group, {subgroup}};
  }
  return {plain, device.group_size};
}

std::optional<Tile> tile_of(const Tuning& tuning, uint64_t matrix_rows) {
  const std::string_view name = tuning.shader->name;
  const auto& constants = tuning.constants;
  if (name == "matmul") return Tile{constants[0] * constants[2], constants[1] * constants[3]};
  if (name != "attention") return std::nullopt;
  // Every 16 invocations work on four query rows. This must match `blocks` in attention.comp.
  uint64_t rows = 4;
  while (rows < matrix_rows && rows < 4 * constants[0]) rows *= 2;
  return Tile{rows, 4 * kTeamLanes * constants[2]};
}

}  // namespace depute::vulkan
