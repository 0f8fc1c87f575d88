#version 450
#extension GL_GOOGLE_include_directive : require
// Multiplies matrices of any layout, when there are too few rows or columns for the tiled shader or
// K is too long for it. LANES invocations share each dot product.
#include "chain.glsl"
#include "gemm_operands.glsl"
#include "lanes.glsl"

void main() {
  bool has_row = item_index() < parameters.count;
  ivec3 at = coordinates(row_index(), ROWS, COLUMNS);
  Line left = line_of(LEFT, address(0, at.x), at.y), right = line_of(RIGHT, address(1, at.x), at.z);
  int k_end = has_row ? K : 0;
  float sum = 0;
  for (int k = 4 * lane_index(); k < k_end; k += 4 * LANES) {
    sum += dot(load_line(LEFT, left, Quad(k, 0, 4)), load_line(RIGHT, right, Quad(k, 0, 4)));
  }
  sum = across_lanes(SUM, vec2(sum)).x;
  if (has_row && lane_index() == 0) write_result(row_index(), from_real(sum));
}
