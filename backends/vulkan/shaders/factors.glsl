// The two sides of a batch of matrix products, read four terms at a time.
//
// The left is slot 0. The right is slot 1: a matrix, the windows of an image if there are TAPS, or
// rows of packed integers, whose scales are in slot 2.
#include "window.glsl"

OPTION(1, BITS);
// Whether each scale is followed by a zero point.
OPTION(2, ASYMMETRIC);

#define ROWS OWN(0)
#define COLUMNS OWN(1)
#define TERMS OWN(2)
#define LEFT_ROW_STRIDE OWN(3)
#define LEFT_TERM_STRIDE OWN(4)
#define RIGHT_COLUMN_STRIDE OWN(5)
#define RIGHT_TERM_STRIDE OWN(6)
#define TERMS_PER_SCALE OWN(7)
#define SCALES_PER_COLUMN OWN(8)

vec4 strided(int slot, int base, int stride, int k) {
  vec4 terms = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (k + i < TERMS) terms[i] = load_real(slot, base + (k + i) * stride);
  }
  return terms;
}

vec4 left_terms(int base, int row, int k) {
  return strided(0, base + row * LEFT_ROW_STRIDE, LEFT_TERM_STRIDE, k);
}

vec4 right_terms(int base, int column, int k) {
  vec4 terms = vec4(0);
  if (TAPS > 0) {
    ivec3 pixel = pixel_at(column);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (k + i < TERMS) terms[i] = window_term(1, base, pixel, k + i);
    }
  } else if (BITS == 0) {
    terms = strided(1, base + column * RIGHT_COLUMN_STRIDE, RIGHT_TERM_STRIDE, k);
  } else if (k < TERMS) {
    int word = int(operands[1].words[column * RIGHT_COLUMN_STRIDE + (k * BITS >> 5)]);
    terms = vec4((ivec4(word) << (32 - (k * BITS & 31) - ivec4(1, 2, 3, 4) * BITS)) >> (32 - BITS));
    int at = (column * SCALES_PER_COLUMN + k / TERMS_PER_SCALE) * (1 + ASYMMETRIC);
    terms = (terms - (ASYMMETRIC != 0 ? load_real(2, at + 1) : 0)) * load_real(2, at);
  }
  return terms;
}
