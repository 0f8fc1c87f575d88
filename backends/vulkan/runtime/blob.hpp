// A partition, as depute_vulkan/schema.py describes it. Parsing checks every index in it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "depute/backend.hpp"

namespace depute::vulkan {

// For what a well-formed blob always satisfies.
inline void require(bool condition, const char* otherwise) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the Vulkan blob is damaged: ", otherwise);
}

constexpr uint32_t kSlots = 8, kWalkWords = 16, kConstants = 12, kCodes = 24, kOptions = 8,
                   kOwnWords = 40;
constexpr int32_t kNone = -1;

enum Type : uint8_t { kF32, kF16, kI32, kI64, kBool, kIndex };
enum class Role : uint8_t { kScratch, kWeight, kState, kTexture };

// Each number of a step is an index into the table of sizes.
using Numbers = std::vector<uint32_t>;

struct Size {
  enum Op : int64_t { kConstant, kDim, kNumber, kAdd, kMul, kFloorDiv, kMod, kMax, kMin, kRatio };
  Op op;
  int64_t a, b;
};

struct Storage {
  Type type;
  Role role;
  uint64_t count;
  std::string key, name;
  std::vector<uint32_t> extent;

  uint64_t item_bytes() const { return type == kF16 ? 2 : type == kI64 ? 8 : 4; }
  // In whole words, and never none.
  uint64_t bytes() const { return count ? (count * item_bytes() + 3) / 4 * 4 : 4; }
};

// With a shape for a call's argument, and with a walk for a step's operand.
struct Use {
  int32_t storage;
  Numbers numbers;
};

struct Step {
  std::string shader, origin;
  std::vector<Use> operands;
  Use result;
  int32_t input_texture, result_texture;
  uint32_t first_slot, result_register;
  std::vector<uint32_t> code, options;
  Numbers constants, own;
  uint32_t count;
};

struct Blob {
  explicit Blob(depute_bytes bytes);
  // Computes the table for these inputs, and returns whether any of it changed.
  bool evaluate(const depute_value* const* inputs, std::vector<int64_t>& values) const;
  Type type_of(const Use& use) const {
    return use.storage == kNone ? kIndex : storages[use.storage].type;
  }

  std::vector<Size> sizes;
  std::vector<Storage> storages;
  std::vector<Use> inputs, outputs;
  std::vector<Step> steps;
};

}  // namespace depute::vulkan
