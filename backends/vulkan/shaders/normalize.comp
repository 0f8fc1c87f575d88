#version 450
#extension GL_GOOGLE_include_directive : require
// Shifts and scales each row of slot 0 by its own statistics.
#include "chain.glsl"
#include "lanes.glsl"

OPTION(1, HOW);
// Attention's softmax gives zeros for a row that is wholly masked.
const int SOFTMAX = 0, ATTENTION = 1, LOG_SOFTMAX = 2, STANDARDIZE = 3, RMS = 4;

void main() {
  uint width = item_index() < parameters.count ? OWN(0) : 0;
  uint start = row_index() * width + lane_index(), end = (row_index() + 1) * width;
  float shift = 0;
  if (HOW != RMS) {
    int how = HOW == STANDARDIZE ? SUM : MAX;
    vec2 total = identity(how);
    for (uint i = start; i < end; i += LANES) {
      total = combine(how, total, vec2(load_real(0, address(0, i))));
    }
    shift = across_lanes(how, total).x / (how == SUM ? width : 1);
  }
  float sum = 0;
  for (uint i = start; i < end; i += LANES) {
    precise float x = load_real(0, address(0, i)) - shift;
    sum += HOW >= STANDARDIZE ? x * x : exponential(x);
  }
  sum = across_lanes(SUM, vec2(sum)).x;
  float scale = 1 / (HOW >= STANDARDIZE ? root(sum / width + intBitsToFloat(OWN(1))) : sum);
  for (uint i = start; i < end; i += LANES) {
    precise float x = load_real(0, address(0, i)) - shift;
    x = HOW == LOG_SOFTMAX ? x - logarithm(sum) : (HOW >= STANDARDIZE ? x : exponential(x)) * scale;
    finish(i, from_real(HOW == ATTENTION && floatBitsToUint(shift) == 0xff800000u ? 0 : x));
  }
}
