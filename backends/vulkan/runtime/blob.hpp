// A parsed blob: one subgraph as a list of shader dispatches. depute_vulkan/schema.py writes it.
#pragma once

#include "depute/backend.hpp"

namespace depute::vulkan {

// The limits of one dispatch, which match the arrays in shaders/operands.glsl and chain.glsl.
constexpr uint32_t kSlots = 8, kWalkWords = 16, kConstants = 12, kCodes = 24, kOptions = 16,
                   kShaderParams = 40;
constexpr int32_t kNone = -1;

enum Type : uint8_t { kF32, kF16, kI32, kI64, kBool, kIndex, kI8, kU8 };
enum class Role : uint8_t { kScratch, kWeight, kState, kTexture };

// Numbers that may depend on dynamic shapes. Each is stored as an index into Blob::sizes.
using Numbers = std::vector<uint32_t>;

// A size expression: the constant `a`, dim `b` of input `a`, the integer input `a`, or an operator
// applied to the earlier sizes `a` and `b`. kRatio gives the bits of the float a / b.
struct Size {
  enum Op : int64_t { kConstant, kDim, kNumber, kAdd, kMul, kFloorDiv, kMod, kMax, kMin, kRatio };
  Op op;
  int64_t a, b;
};

struct Storage {
  Type type;
  Role role;
  uint64_t count;                // an upper bound on the number of elements
  std::string key, name;         // the key of its named data; the name of a mutable buffer
  std::vector<uint32_t> extent;  // a texture's width, height and depth

  // Whether an element is a byte on the host but 32 bits on the device. Shaders cannot write bytes.
  bool is_widened() const { return type == kBool || type >= kI8; }
  uint64_t item_bytes() const { return type == kF16 ? 2 : type == kI64 ? 8 : 4; }
  // The size rounded up to whole 32-bit words, and at least one word.
  uint64_t bytes() const { return count ? (count * item_bytes() + 3) / 4 * 4 : 4; }
};

// A reference to a storage. For an input or output, `numbers` is the shape. For an operand of a
// dispatch, it is a strided layout: the offset and outermost stride, then (size, stride) pairs.
struct Use {
  int32_t storage;
  Numbers numbers;
};

struct Dispatch {
  std::string shader, origin;  // `origin` is the op that error messages name
  std::vector<Use> operands;
  Use result;
  int32_t input_texture, result_texture;
  uint32_t first_slot, result_register;  // for the fused elementwise epilogue
  std::vector<uint32_t> code, options;   // the epilogue's program; specialization constants
  Numbers constants, shader_params;
  uint32_t count;  // an index into Blob::sizes: the invocations, or the matrices of a tiled shader
};

struct Blob {
  // Parses a blob, and checks every index in it.
  explicit Blob(depute_bytes bytes);
  // Evaluates `sizes` for these inputs into `values`, and returns whether any value changed.
  bool evaluate(const depute_value* const* inputs, std::vector<int64_t>& values) const;
  Type type_of(const Use& use) const {
    return use.storage == kNone ? kIndex : storages[use.storage].type;
  }

  std::vector<Size> sizes;
  std::vector<Storage> storages;
  std::vector<Use> inputs, outputs;
  std::vector<Dispatch> dispatches;
};

}  // namespace depute::vulkan
