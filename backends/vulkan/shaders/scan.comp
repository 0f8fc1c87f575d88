#version 450
#extension GL_GOOGLE_include_directive : require
// cumsum and cumprod along each row of operand 0. Each of LANES invocations scans one segment.
#include "chain.glsl"
#include "lanes.glsl"

OPTION(1, MODE);

void main() {
  uint width = item_index() < parameters.count ? PARAM(0) : 0;
  uint segment = (width + LANES - 1) / LANES;
  uint start = row_index() * width + lane_index() * segment;
  uint end = min(start + segment, (row_index() + 1) * width);
  vec2 total = identity(MODE);
  if (LANES > 1) {
    for (uint i = start; i < end; ++i) total = combine(MODE, total, vec2(load_real(0, address(0, i))));
    int self = int(gl_LocalInvocationID.x);
    partials[self] = total;
    barrier();
    total = identity(MODE);
    for (int i = self - lane_index(); i < self; ++i) total = combine(MODE, total, partials[i]);
  }
  for (uint i = start; i < end; ++i) {
    total = combine(MODE, total, vec2(load_real(0, address(0, i))));
    write_result(i, from_real(total.x));
  }
}
