#version 450
#extension GL_GOOGLE_include_directive : require
// Softmax, layer norm (STANDARDIZE) and RMS norm over each row of operand 0.
#include "chain.glsl"
#include "lanes.glsl"

OPTION(1, MODE);
// ATTENTION is a softmax that gives zeros, not NaN, for a row that is all minus infinity.
const int SOFTMAX = 0, ATTENTION = 1, LOG_SOFTMAX = 2, STANDARDIZE = 3, RMS = 4;

void main() {
  uint width = item_index() < parameters.count ? PARAM(0) : 0;
  uint start = row_index() * width + lane_index(), end = (row_index() + 1) * width;
  float shift = 0;
  if (MODE != RMS) {
    int mode = MODE == STANDARDIZE ? SUM : MAX;
    // A mean is taken of the differences from the row's first element. A plain sum of a flat row
    // has a rounding error, which the norm would then magnify.
    float pivot = mode == SUM && width > 0 ? load_real(0, address(0, end - width)) : 0;
    vec2 total = identity(mode);
    for (uint i = start; i < end; i += LANES) {
      precise float x = load_real(0, address(0, i)) - pivot;
      total = combine(mode, total, vec2(x));
    }
    shift = pivot + across_lanes(mode, total).x / (mode == SUM ? width : 1);
  }
  float sum = 0;
  for (uint i = start; i < end; i += LANES) {
    precise float x = load_real(0, address(0, i)) - shift;
    sum += MODE >= STANDARDIZE ? x * x : safe_exp(x);
  }
  sum = across_lanes(SUM, vec2(sum)).x;
  float scale = 1 / (MODE >= STANDARDIZE ? safe_sqrt(sum / width + intBitsToFloat(PARAM(1))) : sum);
  for (uint i = start; i < end; i += LANES) {
    precise float x = load_real(0, address(0, i)) - shift;
    x = MODE == LOG_SOFTMAX ? x - safe_log(sum) : (MODE >= STANDARDIZE ? x : safe_exp(x)) * scale;
    write_result(i, from_real(MODE == ATTENTION && floatBitsToUint(shift) == 0xff800000u ? 0 : x));
  }
}
