// The interface that all shaders share: bindings, specialization constants, and loads and stores.
// It must match runtime/pipelines.hpp and depute_vulkan/schema.py.
#extension GL_EXT_control_flow_attributes : require
#ifdef HALF_RESULT
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef SUBGROUPS
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

layout(local_size_x_id = 0) in;
const int GROUP = int(gl_WorkGroupSize.x);
const int LARGEST_GROUP = 256;

// A dispatch reads up to 8 operands, in numbered slots. TYPES and RANKS have 4 bits for each slot.
layout(constant_id = 1) const int TYPES = 0;
layout(constant_id = 2) const int RANKS = 0;
layout(constant_id = 3) const int RESULT_TYPE = 0;
layout(constant_id = 4) const int RESULT_RANK = 1;
// Ids 5 to 31 belong to the epilogue in chain.glsl. Ids from 32 on are options of each shader.
#define OPTION(number, name) layout(constant_id = 32 + number) const int name = 0
// The model file sets each OPTION. The runtime sets each TUNING to suit the device, in
// runtime/tuning.cpp.
#define TUNING(number, name) layout(constant_id = 48 + number) const int name = 1

// An operand of type INDEX has no memory: the value of each element is its address. I8 and U8 are
// quantized inputs and outputs. Each is the low byte of a word, and is a float once it is loaded.
const int F32 = 0, F16 = 1, I32 = 2, I64 = 3, BOOL = 4, INDEX = 5, I8 = 6, U8 = 7;

layout(binding = 0, std140) uniform Parameters {
  ivec4 walks[9 * 4];
  // For each size in `walks`, a multiplier and a shift that replace a division by that size.
  uvec4 divisors[9 * 4];
  ivec4 constants[6];
  ivec4 shader_params[10];
  uint count;
}
parameters;
layout(binding = 1, std430) readonly buffer Operand { uint words[]; }
operands[8];
// The same buffers, for vector loads.
layout(binding = 1, std430) readonly buffer Operand2 { uvec2 words[]; }
operands2[8];
layout(binding = 1, std430) readonly buffer Operand4 { uvec4 words[]; }
operands4[8];
#ifdef HALF_RESULT
layout(binding = 2, std430) writeonly buffer Result { uint16_t halves[]; }
#else
layout(binding = 2, std430) writeonly buffer Result { uint words[]; }
#endif
result;

#define PARAM(at) parameters.shader_params[(at) / 4][(at) % 4]
#define PARAM3(at) ivec3(PARAM(at), PARAM(at + 1), PARAM(at + 2))
#define PAIR(table, at) ((at) % 2 == 0 ? table[(at) / 2].xy : table[(at) / 2].zw)
#define INF uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

// A long dispatch is cut into slices, to stay within the device's workgroup limit and its timeout.
layout(push_constant) uniform Slice { uint first_group; };
uint group_index() { return first_group + gl_WorkGroupID.x; }
#ifdef SUBGROUPS
// Vulkan does not promise that a subgroup's invocations have consecutive local ids.
int local_index() { return int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID); }
#else
int local_index() { return int(gl_LocalInvocationID.x); }
#endif
uint item_index() { return group_index() * GROUP + local_index(); }

// Maps a row-major index to an address. A slot's "walk" is its strided layout: the offset and the
// outermost stride, and then the size and the stride of each inner dim.
int walk(int slot, int rank, uint index) {
  ivec2 outer = parameters.walks[slot * 4].xy;
  // Mesa does not unroll a loop that counts down.
  [[unroll]] for (int i = 0; i < 7; ++i) {
    if (7 - i < rank) {
      ivec2 inner = PAIR(parameters.walks, slot * 8 + 7 - i);
      uvec2 divisor = PAIR(parameters.divisors, slot * 8 + 7 - i);
      uint rest, low;
      umulExtended(2 * index, divisor.x, rest, low);
      rest >>= divisor.y;
      outer.x += (int(index) - int(rest) * inner.x) * inner.y;
      index = rest;
    }
  }
  return outer.x + int(index) * outer.y;
}

int address(int slot, uint index) { return walk(slot, (RANKS >> 4 * slot) & 15, index); }
int result_address(uint index) { return walk(8, RESULT_RANK, index); }

// Every value is a uvec2: a float's bits and 0, or a 64-bit integer (few phone GPUs have int64).
uvec2 from_real(float x) { return uvec2(floatBitsToUint(x), 0); }
uvec2 from_int(int x) { return uvec2(x, x >> 31); }

int type_of(int slot) { return (TYPES >> 4 * slot) & 15; }

// Every `slot` must be a constant, never a loop counter. A driver may read the buffer's index from
// an invocation that has not entered the loop. SwiftShader does so, and then crashes.
float load_real(int slot, int at) {
  if (type_of(slot) == I8) return float(bitfieldExtract(int(operands[slot].words[at]), 0, 8));
  if (type_of(slot) == U8) return float(operands[slot].words[at] & 255);
  if (type_of(slot) != F16) return uintBitsToFloat(operands[slot].words[at]);
  return unpackHalf2x16(operands[slot].words[at >> 1] >> 16 * (at & 1)).x;
}

// Loads a quad, which is four consecutive elements.
vec4 load_nth_quad(int slot, uint n) {
  if (type_of(slot) == F16) {
    uvec2 halves = operands2[slot].words[n];
    return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
  }
  uvec4 words = operands4[slot].words[n];
  if (type_of(slot) == I8) return vec4(bitfieldExtract(ivec4(words), 0, 8));
  return type_of(slot) == U8 ? vec4(words & 255) : uintBitsToFloat(words);
}

// `at` must be a multiple of 4.
vec4 load_quad(int slot, int at) { return load_nth_quad(slot, uint(at) / 4); }

// Loads the elements from `k` to `k + 3` of a strided row, with zeros from `size` on.
vec4 load_strided(int slot, int base, int stride, int k, int size) {
  vec4 values = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (k + i < size) values[i] = load_real(slot, base + (k + i) * stride);
  }
  return values;
}

uvec2 load(int slot, int at) {
  int type = type_of(slot);
  if (type == INDEX) return from_int(at);
  if (type == I64) return uvec2(operands[slot].words[2 * at], operands[slot].words[2 * at + 1]);
  if (type == I32 || type == BOOL) return from_int(int(operands[slot].words[at]));
  return from_real(load_real(slot, at));
}

// Converts fp32 to fp16, rounding to nearest even. A device's conversion may round toward zero.
uint half_bits(uint bits) {
  uint size = bits & 0x7fffffffu;
  uint rounded = (size - 0x38000000u + 0xfffu + ((size >> 13) & 1)) >> 13;
  if (size < 0x38800000u) rounded = uint(roundEven(uintBitsToFloat(size) * 16777216.0));
  if (size >= 0x47800000u) rounded = size > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return rounded | ((bits >> 16) & 0x8000u);
}

void store(int at, uvec2 value) {
#ifdef HALF_RESULT
  result.halves[at] = uint16_t(half_bits(value.x));
#else
  if (RESULT_TYPE >= I8) value.x = int(uintBitsToFloat(value.x));
  result.words[RESULT_TYPE == I64 ? 2 * at : at] = value.x;
  if (RESULT_TYPE == I64) result.words[2 * at + 1] = value.y;
#endif
}
