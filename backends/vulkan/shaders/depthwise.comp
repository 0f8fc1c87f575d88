#version 450
#extension GL_GOOGLE_include_directive : require
// Depthwise convolution of operand 0 with the filters in operand 1. An invocation computes four
// adjacent outputs of a row. Their windows overlap, and each input value is loaded only once.
#include "chain.glsl"
#include "window.glsl"

// The stride and the dilation along the width.
OPTION(0, X_STRIDE);
OPTION(1, X_DILATION);
const int SPAN = 3 * X_STRIDE + (KERNEL_WIDTH - 1) * X_DILATION + 1;

#define TAP_STRIDE PARAM(0)

void main() {
  if (item_index() >= parameters.count) return;
  ivec3 sizes = RESULT_SIZES;
  uint quads = (sizes.z + 3) / 4, line = item_index() / quads;
  int first = 4 * int(item_index() - line * quads), x = first * X_STRIDE - PADDING.z;
  // `place` is (plane, depth, row) of the output, where a plane is one channel of one image.
  ivec3 place = coordinates(line, sizes.x, sizes.y);
  int image = address(0, place.x), filters = address(1, place.x);

  vec4 sums = vec4(0);
  for (uint row = 0; row < KERNEL_DEPTH * KERNEL_HEIGHT; ++row) {
    ivec2 tap = ivec2(row / KERNEL_HEIGHT, row % KERNEL_HEIGHT);
    ivec2 at = place.yz * STRIDE.xy + tap * DILATION.xy - PADDING.xy;
    bool has_row = all(lessThan(uvec2(at), uvec2(INPUT_SIZES.xy)));
    int start = image + pixel_offset(ivec3(at, x));
    float values[SPAN];
    [[unroll]] for (int i = 0; i < SPAN; ++i) {
      bool inside = has_row && uint(x + i) < uint(INPUT_SIZES.z);
      // Loading with no branch lets a row's loads be in flight together.
      float value = load_real(0, inside ? start + i * INPUT_STRIDES.z : 0);
      values[i] = inside ? value : 0;
    }
    [[unroll]] for (int i = 0; i < KERNEL_WIDTH; ++i) {
      float weight = load_real(1, filters + (int(row) * KERNEL_WIDTH + i) * TAP_STRIDE);
      [[unroll]] for (int j = 0; j < 4; ++j) {
        sums[j] = fma(weight, values[j * X_STRIDE + i * X_DILATION], sums[j]);
      }
    }
  }
  [[dont_unroll]] for (int column = first; column < min(first + 4, sizes.z); ++column) {
    write_result(line * sizes.z + column, from_real(sums.x));
    sums = sums.yzwx;
  }
}
