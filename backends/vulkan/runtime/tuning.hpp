// Fits a dispatch to a device: which path of its shader runs, and with what tiles.
#pragma once

#include <array>

#include "device.hpp"
#include "shaders.hpp"

namespace depute::vulkan {

struct Tuning {
  const Shader* shader;
  uint32_t group_size;
  // The shader's TUNING constants.
  std::array<uint32_t, 9> constants{};
};

// `features` are those of the device that the application allows.
Tuning tune(const Device& device, const Features& features, const Blob& blob,
            const Dispatch& dispatch);

// The part of a result matrix that one workgroup computes.
struct Tile {
  uint64_t rows, columns;
};

// For the shaders whose count is of matrices and not of invocations: matmul and attention.
std::optional<Tile> tile_of(const Tuning& tuning, uint64_t matrix_rows);

}  // namespace depute::vulkan
