#version 450
#extension GL_GOOGLE_include_directive : require
// For each row of an attention mask, finds the position after the last key that is not masked.
#include "chain.glsl"
#include "lanes.glsl"

#define KEYS PARAM(0)
#define KEY_STRIDE PARAM(1)

void main() {
  bool has_row = item_index() < parameters.count;
  uint hidden = type_of(0) == BOOL ? 0 : floatBitsToUint(-INF);
  int base = address(0, row_index()), end = 0;
  for (int key = lane_index(); key < (has_row ? KEYS : 0); key += LANES) {
    if (load(0, base + key * KEY_STRIDE).x != hidden) end = key + 1;
  }
  end = int(across_lanes(MAX, vec2(end)).x);
  if (has_row && lane_index() == 0) write_result(row_index(), from_int(end));
}
