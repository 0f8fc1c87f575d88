#version 450
#extension GL_GOOGLE_include_directive : require
// Reduces each row of operand 0, or each chunk of a long row, to one value.
#include "chain.glsl"
#include "lanes.glsl"

OPTION(1, MODE);

void main() {
  uint width = PARAM(0), chunk = PARAM(1), chunks = PARAM(2), row = row_index();
  bool has_row = item_index() < parameters.count;
  uint start = row % chunks * chunk, end = has_row ? min(start + chunk, width) : 0;
  vec2 total = identity(MODE);
  for (uint i = start + lane_index(); i < end; i += LANES) {
    total = combine(MODE, total, vec2(load_real(0, address(0, row / chunks * width + i)), i));
  }
  total = across_lanes(MODE, total);
  if (has_row && lane_index() == 0) {
    write_result(row, MODE >= ARGMAX ? from_int(int(total.y)) : from_real(total.x));
  }
}
