// Fits a dispatch to a device: which path of its shader runs, and with what tiles.
#pragma once

#include <array>

#include "device.hpp"
#include "shaders.hpp"

namespace depute::vulkan {

// Which optional paths the application allows.
struct AllowedPaths {
  bool exact = true;  // subgroups, integer dot products and cooperative matrices
  bool fp16 = false;  // fp16 sums, which lose precision
};

struct Tuning {
  const Shader* shader;
  uint32_t group_size;
  // The shader's TUNING constants.
  std::array<uint32_t, 5> constants{};
};

Tuning tune(const Device& device, AllowedPaths allowed, const Blob& blob, const Dispatch& dispatch);

// The part of a result matrix that one workgroup computes.
struct Tile {
  uint64_t rows, columns;
};

// For the shaders whose count is of matrices and not of invocations: matmul and attention.
std::optional<Tile> tile_of(const Tuning& tuning, uint64_t matrix_rows);

}  // namespace depute::vulkan
