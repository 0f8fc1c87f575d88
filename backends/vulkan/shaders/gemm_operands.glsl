// Loads the operands of a batched GEMM, [ROWS, K] by [K, COLUMNS], four elements of K at a time.
//
// The left operand is in slot 0. The right operand, in slot 1, is a matrix; or an image that is
// read as im2col, if TAPS > 0; or weights quantized to BITS bits, whose scales are in slot 2.
#include "window.glsl"

OPTION(1, BITS);
// Whether each scale is followed by a zero point.
OPTION(2, ASYMMETRIC);

#define ROWS PARAM(0)
#define COLUMNS PARAM(1)
#define K PARAM(2)
#define LEFT_ROW_STRIDE PARAM(3)
#define LEFT_K_STRIDE PARAM(4)
#define RIGHT_COLUMN_STRIDE PARAM(5)
#define RIGHT_K_STRIDE PARAM(6)
#define QUANT_GROUP_SIZE PARAM(7)
#define SCALES_PER_COLUMN PARAM(8)

vec4 strided(int slot, int base, int stride, int k) {
  vec4 values = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (k + i < K) values[i] = load_real(slot, base + (k + i) * stride);
  }
  return values;
}

vec4 load_left(int base, int row, int k) {
  return strided(0, base + row * LEFT_ROW_STRIDE, LEFT_K_STRIDE, k);
}

vec4 load_right(int base, int column, int k) {
  vec4 values = vec4(0);
  if (TAPS > 0) {
    ivec3 pixel = pixel_at(column);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (k + i < K) values[i] = load_im2col(1, base, pixel, k + i);
    }
  } else if (BITS == 0) {
    values = strided(1, base + column * RIGHT_COLUMN_STRIDE, RIGHT_K_STRIDE, k);
  } else if (k < K) {
    int word = int(operands[1].words[column * RIGHT_COLUMN_STRIDE + (k * BITS >> 5)]);
    values = vec4((ivec4(word) << (32 - (k * BITS & 31) - ivec4(1, 2, 3, 4) * BITS)) >>
                  (32 - BITS));
    int at = (column * SCALES_PER_COLUMN + k / QUANT_GROUP_SIZE) * (1 + ASYMMETRIC);
    values = (values - (ASYMMETRIC != 0 ? load_real(2, at + 1) : 0)) * load_real(2, at);
  }
  return values;
}
