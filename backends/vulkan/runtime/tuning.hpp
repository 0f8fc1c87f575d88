// Fits a dispatch to a device: chooses the variant of its shader, and the tile sizes.
#pragma once

#include <array>

#include "device.hpp"
#include "shaders.hpp"

namespace depute::vulkan {

struct Tuning {
  const Shader* shader;
  uint32_t group_size;
  // The specialization constants that the shader declares with TUNING.
  std::array<uint32_t, 9> constants{};
};

// `features` are the device's optional features, less any that the application has turned off.
Tuning tune(const Device& device, const Features& features, const Blob& blob,
            const Dispatch& dispatch);

// The part of a result matrix that one workgroup computes.
struct Tile {
  uint64_t rows, columns;
};

// Returns the tile of a matmul or attention shader. The other shaders have none.
std::optional<Tile> tile_of(const Tuning& tuning, uint64_t matrix_rows);

}  // namespace depute::vulkan
