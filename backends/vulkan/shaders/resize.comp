#version 450
#extension GL_GOOGLE_include_directive : require
// Nearest and linear interpolation over up to three spatial dims of operand 0.
#include "chain.glsl"
#include "window.glsl"

OPTION(0, MODE);
// How many of the last dims are resized.
OPTION(1, DIMS);
const int NEAREST = 0, NEAREST_EXACT = 1, LINEAR = 2, LINEAR_ALIGNED = 3;

void main() {
  uint item = item_index(), pixels = volume(RESULT_SIZES);
  if (item >= parameters.count) return;
  int base = address(0, item / pixels);
  vec3 pixel = pixel_at(item % pixels), scale = intBitsToFloat(PARAM3(0));
  precise vec3 place = (MODE == NEAREST || MODE == LINEAR_ALIGNED ? pixel : pixel + 0.5) * scale;
  if (MODE == LINEAR) place = max(place - 0.5, 0);
  ivec3 low = min(ivec3(place), INPUT_SIZES - 1), high = min(low + 1, INPUT_SIZES - 1);
  // As in PyTorch, a dim whose size is unchanged mixes in no neighbor, which might be infinite.
  high = mix(high, low, equal(INPUT_SIZES, RESULT_SIZES));
  vec3 part = clamp(place - low, 0, 1);

  float value = 0;
  [[unroll]] for (int corner = 0; corner < 8; ++corner) {
    if (corner < (MODE < LINEAR ? 1 : 1 << DIMS)) {
      bvec3 is_high = bvec3(corner & 4, corner & 2, corner & 1);
      vec3 weights = MODE < LINEAR ? vec3(1) : mix(1 - part, part, is_high);
      float x = load_real(0, base + pixel_offset(mix(low, high, is_high)));
      value += weights.x * weights.y * weights.z * x;
    }
  }
  write_result(item, from_real(value));
}
