#version 450
#extension GL_GOOGLE_include_directive : require
// Running sums or products along each row of slot 0. Each lane has one stretch of the row.
#include "chain.glsl"
#include "lanes.glsl"

OPTION(1, HOW);

void main() {
  uint width = item_index() < parameters.count ? OWN(0) : 0, stretch = (width + LANES - 1) / LANES;
  uint start = row_index() * width + lane_index() * stretch;
  uint end = min(start + stretch, (row_index() + 1) * width);
  vec2 total = identity(HOW);
  if (LANES > 1) {
    for (uint i = start; i < end; ++i) total = combine(HOW, total, vec2(load_real(0, address(0, i))));
    int self = int(gl_LocalInvocationID.x);
    partials[self] = total;
    barrier();
    total = identity(HOW);
    for (int i = self - lane_index(); i < self; ++i) total = combine(HOW, total, partials[i]);
  }
  for (uint i = start; i < end; ++i) {
    total = combine(HOW, total, vec2(load_real(0, address(0, i))));
    finish(i, from_real(total.x));
  }
}
