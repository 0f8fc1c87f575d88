#version 450
#extension GL_GOOGLE_include_directive : require
// Products too narrow for tiles, as in decoding or a depthwise convolution: lanes share one sum.
#include "chain.glsl"
#include "factors.glsl"
#include "lanes.glsl"

void main() {
  bool has_row = item_index() < parameters.count;
  ivec3 at = coordinates(row_index(), ROWS, COLUMNS);
  int left = address(0, at.x), right = address(1, at.x), terms = has_row ? TERMS : 0;
  float sum = 0;
  for (int k = 4 * lane_index(); k < terms; k += 4 * LANES) {
    sum += dot(left_terms(left, at.y, k), right_terms(right, at.z, k));
  }
  sum = across_lanes(SUM, vec2(sum)).x;
  if (has_row && lane_index() == 0) finish(row_index(), from_real(sum));
}
