#version 450
#extension GL_GOOGLE_include_directive : require
// Reduces each row of slot 0, or each chunk of a long row, to one value.
#include "chain.glsl"
#include "lanes.glsl"

OPTION(1, HOW);

void main() {
  uint width = OWN(0), chunk = OWN(1), chunks = OWN(2), row = row_index();
  bool has_row = item_index() < parameters.count;
  uint start = row % chunks * chunk, end = has_row ? min(start + chunk, width) : 0;
  vec2 total = identity(HOW);
  for (uint i = start + lane_index(); i < end; i += LANES) {
    total = combine(HOW, total, vec2(load_real(0, address(0, row / chunks * width + i)), i));
  }
  total = across_lanes(HOW, total);
  if (has_row && lane_index() == 0) {
    finish(row, HOW >= ARGMAX ? from_int(int(total.y)) : from_real(total.x));
  }
}
