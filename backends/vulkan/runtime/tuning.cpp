#include "tuning.hpp"

#include "shader_checks.hpp"

namespace depute::vulkan {
namespace {

// These are the TUNING constants of shaders/matmul.comp and shaders/attention.comp, in order.
struct GemmTile {
  uint32_t rows_each, columns_each, down, across, cells;
};
struct AttentionTile {
  uint32_t teams, keys_each, quads_each;
};

struct Family {
  uint32_t vendor;
  // The small tile is for matrices that the large one would not fill the device with.
  GemmTile large, small;
  AttentionTile attention;
  // Whether shared memory is no faster than the cache, so that staging operands in it is a loss.
  bool prefers_direct = false;
};

// The tiles are chosen from compilers' reports (benchmarks/shaders), and not from timings.
// clang-format off
constexpr Family kFamilies[] = {
    {0x5143 /* Adreno */, {8, 8,  8, 16, 4}, {8, 8, 8,  8, 4}, { 8, 4, 2}},
    {0x13b5 /* Mali   */, {8, 4, 16, 16, 4}, {8, 4, 8, 16, 2}, { 8, 2, 1}, true},
    {0x1002 /* AMD    */, {8, 8, 16, 16, 4}, {8, 8, 8,  8, 4}, {16, 4, 2}},
    {0x10de /* NVIDIA */, {8, 8, 16, 16, 4}, {8, 8, 8,  8, 4}, {16, 4, 2}},
};
// clang-format on
// This needs no more than the least that Vulkan guarantees: 128 invocations and 16 KiB.
constexpr Family kOtherFamily = {0, {8, 4, 8, 16, 4}, {4, 4, 8, 8, 2}, {4, 4, 1}};

constexpr uint32_t kTeamLanes = 16;

// Whether the invocations can stage a slice in equal shares, in at most `shared_bytes`.
constexpr bool is_valid(const GemmTile& tile, uint32_t shared_bytes) {
  const uint32_t group = tile.down * tile.across;
  const uint32_t rows = tile.down * tile.rows_each, columns = tile.across * tile.columns_each;
  return group % rows == 0 && group % columns == 0 && rows * tile.cells % group == 0 &&
         columns * tile.cells % group == 0 &&
         16 * tile.cells * (rows + columns + 4) + 32 <= shared_bytes;
}

constexpr bool is_valid(const Family& family, uint32_t shared_bytes) {
  const AttentionTile& tile = family.attention;
  return is_valid(family.large, shared_bytes) && is_valid(family.small, shared_bytes) &&
         (!family.prefers_direct ||
          (family.large.columns_each == 4 && family.small.columns_each == 4)) &&
         16 * tile.teams * (kTeamLanes * (tile.keys_each + 2) + 5) + 16 <= shared_bytes;
}

constexpr uint32_t kFamilySharedBytes = 32 << 10, kFamilyGroup = 256;
static_assert(is_valid(kOtherFamily, 16 << 10));
static_assert([] {
  bool all = true;
  for (const Family& family : kFamilies) all = all && is_valid(family, kFamilySharedBytes);
  return all;
}());

bool has_room(const Device& device) {
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  return limits.maxComputeSharedMemorySize >= kFamilySharedBytes &&
         limits.maxComputeWorkGroupInvocations >= kFamilyGroup &&
         limits.maxComputeWorkGroupSize[0] >= kFamilyGroup;
}

const Family& family_of(const Device& device) {
  for (const Family& family : kFamilies) {
    if (family.vendor == device.properties.vendorID && has_room(device)) return family;
  }
  return kOtherFamily;
}

bool is_fp16(const Blob& blob, const Dispatch& dispatch, size_t slot) {
  return slot < dispatch.operands.size() && blob.type_of(dispatch.operands[slot]) == kF16;
}

// Whether both sides of a GEMM are matrices of floats that can be read in aligned quads.
bool has_float_quads(const Dispatch& dispatch) {
  const uint64_t vectors = option(dispatch, kVectorsOption);
  return (vectors & 1) && (vectors & 6) && option(dispatch, kDivisorOption) >= 4 &&
         !option(dispatch, kBitsOption) && !option(dispatch, kInt8Option) &&
         !option(dispatch, kKernelOption);
}

Tuning tune_gemm(const Device& device, const Features& features, const Blob& blob,
                 const Dispatch& dispatch) {
  const bool is_large = option(dispatch, kLargeOption);
  const Family& family = family_of(device);
  GemmTile tile = is_large ? family.large : family.small;
  const bool is_int8 = option(dispatch, kInt8Option);
  const bool has_fp16 = !is_int8 && is_fp16(blob, dispatch, 0) &&
                        (is_fp16(blob, dispatch, 1) || option(dispatch, kBitsOption));
  // Four subgroups, two by two, each hold up to 4 x 4 matrices.
  const uint32_t side = features.matrix_side, subgroup = features.subgroup_size;
  const bool has_matrices = side && subgroup >= side && 4 * subgroup <= kFamilyGroup &&
                            has_room(device) && find_shader("matmul", Path::kCooperative);
  Path path = Path::kPlain;
  if (is_int8 && features.integer_dot) {
    path = Path::kIntegerDot;
  } else if (has_fp16 && has_matrices) {
    path = Path::kCooperative;
    const uint32_t each = is_large && subgroup >= 2 * side ? 4 : 2;
    tile = {each, each, 2 * side, 2 * side, 8};
  } else if (family.prefers_direct && has_float_quads(dispatch)) {
    path = Path::kDirect;
  }
  const uint32_t group = path == Path::kCooperative ? 4 * subgroup : tile.down * tile.across;
  return {find_shader("matmul", path),
          group,
          {tile.rows_each, tile.columns_each, tile.down, tile.across, tile.cells}};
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
  if (shuffling && subgroup && device.group_size % subgroup == 0 && option(dispatch, 0) > 1) {
    return {shuffling, device.group_size, {subgroup}};
  }
  return {plain, device.group_size};
}

std::optional<Tile> tile_of(const Tuning& tuning, uint64_t matrix_rows) {
  const std::string_view name = tuning.shader->name;
  const auto& constants = tuning.constants;
  if (name == "matmul") return Tile{constants[0] * constants[2], constants[1] * constants[3]};
  if (name != "attention") return std::nullopt;
  // Each team takes four rows, unless there are too few. The shader computes the same.
  uint64_t rows = 4;
  while (rows < matrix_rows && rows < 4 * constants[0]) rows *= 2;
  return Tile{rows, 4 * kTeamLanes * constants[2]};
}

}  // namespace depute::vulkan
