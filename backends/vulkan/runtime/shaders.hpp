// The built-in shaders' SPIR-V, which shaders/compile.cmake makes.
#pragma once

#include "blob.hpp"

namespace depute::vulkan {

// A path is a compiled variant of a shader. Every shader has kPlain, and some also have variants
// for a family of GPUs or for an optional device feature.
enum class Path { kPlain, kDirect, kSubgroups, kIntegerDot, kCooperative };

struct Shader {
  const char* name;
  Path path;
  // The name in a profile, such as "matmul" for the plain path and "matmul/IntegerDot" for another.
  const char* label;
  // The SPIR-V for results of 32 or 64 bits, and for fp16 results.
  depute_bytes code[2];
  enum : uint32_t { kChecksIndices = 1, kReadsTexture = 2, kWritesTexture = 4 };
  uint32_t traits;
};

// Returns null if there is no such shader, or if it lacks that path.
const Shader* find_shader(const std::string& name, Path path);

}  // namespace depute::vulkan
