#version 450
#extension GL_GOOGLE_include_directive : require
// Max, sum and average pooling over up to three spatial dims of operand 0.
#include "chain.glsl"
#include "window.glsl"

OPTION(0, MODE);
OPTION(1, ADAPTIVE);
const int MAX = 0, MAX_INDEX = 1, SUM = 2, MEAN = 3, MEAN_WITH_PADDING = 4;

void main() {
  uint item = item_index(), pixels = volume(RESULT_SIZES);
  if (item >= parameters.count) return;
  int base = address(0, item / pixels);
  ivec3 pixel = pixel_at(item % pixels), sizes = INPUT_SIZES, dilation = DILATION;
  ivec3 start = pixel * STRIDE - PADDING;
  ivec3 end = start + (ivec3(KERNEL_DEPTH, KERNEL_HEIGHT, KERNEL_WIDTH) - 1) * dilation + 1;
  if (ADAPTIVE != 0) {
    start = pixel * sizes / RESULT_SIZES;
    end = ((pixel + 1) * sizes + RESULT_SIZES - 1) / RESULT_SIZES;
  }
  int padded = volume(min(end, sizes + PADDING) - start);
  start += (max(-start, 0) + dilation - 1) / dilation * dilation;
  end = min(end, sizes);

  float value = MODE <= MAX_INDEX ? -INF : 0;
  ivec3 found = start, at;
  for (at.x = start.x; at.x < end.x; at.x += dilation.x) {
    for (at.y = start.y; at.y < end.y; at.y += dilation.y) {
      for (at.z = start.z; at.z < end.z; at.z += dilation.z) {
        float x = load_real(0, base + pixel_offset(at));
        if (MODE > MAX_INDEX) {
          value += x;
        } else if (is_nan(x) || (!is_nan(value) && x > value)) {
          value = x;
          found = at;
        }
      }
    }
  }
  if (MODE >= MEAN) value /= MODE == MEAN ? volume(end - start) : padded;
  int index = (found.x * sizes.y + found.y) * sizes.z + found.z;
  write_result(item, MODE == MAX_INDEX ? from_int(index) : from_real(value));
}
