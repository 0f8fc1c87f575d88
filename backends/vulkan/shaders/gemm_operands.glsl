// Loads the operands of a batched GEMM, [ROWS, K] by [K, COLUMNS], in quads: four elements along K.
//
// The left operand is in slot 0. The right operand, in slot 1, is a matrix; or an image that is
// read as im2col, if TAPS > 0; or weights quantized to BITS bits, whose scales are in slot 2.
#include "window.glsl"

OPTION(1, BITS);
// Whether each scale is followed by a zero point.
OPTION(2, ASYMMETRIC);
// A bit mask. LEFT and RIGHT mark an operand whose quads are contiguous and aligned, so each takes
// one vector load. ALONG_COLUMNS says the same of four adjacent columns of the right operand. LEFT
// * OCTETS and RIGHT * OCTETS mark an operand that is fp16 and aligned to eight elements.
OPTION(8, VECTORS);
const int LEFT = 1, RIGHT = 2, ALONG_COLUMNS = 4, OCTETS = 8;
// A power of two that is known to divide K, or 0. If it is large enough, loads skip the check for
// the end of K.
OPTION(9, K_DIVISOR);
// If not 0, the image has this many channels, and K runs over [tap][channel], with the channels
// padded to whole quads. Otherwise K runs over [channel][tap].
OPTION(10, CHANNELS);
// LEFT or RIGHT if that operand is int8 weights, four to a word and with no scales; otherwise 0.
// The other operand then holds integers from -128 to 127.
OPTION(11, INT8_WEIGHTS);
// The number of weights that share a scale, or 0 to read that from a run-time parameter. Dividing
// by a specialization constant is far cheaper.
OPTION(12, KNOWN_GROUP_SIZE);
// Only the runtime reads option 13, to choose the tile size.

#define ROWS PARAM(0)
#define COLUMNS PARAM(1)
#define K PARAM(2)
#define LEFT_ROW_STRIDE PARAM(3)
#define LEFT_K_STRIDE PARAM(4)
#define RIGHT_COLUMN_STRIDE PARAM(5)
#define RIGHT_K_STRIDE PARAM(6)
#define QUANT_GROUP_SIZE uint(KNOWN_GROUP_SIZE != 0 ? KNOWN_GROUP_SIZE : PARAM(7))
#define SCALES_PER_COLUMN PARAM(8)
// The value of an image's padding, which for a quantized image is its zero point.
#define PADDING_VALUE (INT8_WEIGHTS != 0 ? float(PARAM(9)) : 0.0)

// The position of a quad: `start + offset` along K. The quad lies in a slice of `span` elements
// that begins at `start`, a multiple of `span`. Keeping the two apart lets the compiler compute
// once per slice whatever depends only on `start`.
struct Quad {
  int start, offset, span;
};

int k_of(Quad quad) { return quad.start + quad.offset; }
bool is_inside(Quad quad) { return K_DIVISOR >= quad.span || k_of(quad) < K; }

// The four signed integers of `bits` bits that start at bit `first` of a word.
vec4 unpacked(uint word, int first, int bits) {
  vec4 values;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    values[i] = bitfieldExtract(int(word), first + i * bits, bits);
  }
  return values;
}

uint load_word(int slot, int base, Quad quad) {
  return is_inside(quad) ? operands[slot].words[base + (k_of(quad) >> 2)] : 0;
}

vec4 load_matrix(int slot, int base, int stride, Quad quad) {
  int side = 1 << slot, k = k_of(quad);
  if (INT8_WEIGHTS == side) return unpacked(load_word(slot, base, quad), 0, 8);
  if (K_DIVISOR < 4) return load_strided(slot, base, stride, k, K);
  if (!is_inside(quad)) return vec4(0);
  if ((VECTORS & side) != 0) return load_quad(slot, base + k);
  return load_strided(slot, base + k * stride, stride, 0, 4);
}

// Whether a side is a matrix of fp16 in whole, aligned quads, which can be copied as they are.
bool has_half_quads(int side) {
  bool is_matrix = INT8_WEIGHTS != side && (side == LEFT || (TAPS == 0 && BITS == 0));
  return is_matrix && type_of(side - 1) == F16 && (VECTORS & side) != 0 && K_DIVISOR >= 4;
}

// A row of the left operand or a column of the right. It holds the address arithmetic that does not
// depend on K, because Mesa's compilers do not hoist such work out of a loop.
struct Line {
  int base;
  // For an image: the window's corner if CHANNELS > 0 and not TRANSPOSED, or else the output pixel.
  ivec3 pixel;
  // For quantized weights: the index of the first scale.
  int scales;
};

Line line_of(int side, int base, int index) {
  if (side == LEFT) return Line(base + index * LEFT_ROW_STRIDE, ivec3(0), 0);
  if (TAPS == 0) {
    return Line(base + index * RIGHT_COLUMN_STRIDE, ivec3(0), index * SCALES_PER_COLUMN);
  }
  if (CHANNELS == 0 || TRANSPOSED != 0) return Line(base, pixel_at(index), 0);
  ivec3 corner = pixel_at(index) * STRIDE - PADDING;
  base += pixel_offset(corner);
  if (KERNEL_DEPTH == 1) {
    // All taps have the same depth. If that is out of bounds, make the row out of bounds instead,
    // so that loads need not check the depth.
    if (uint(corner.x) >= uint(INPUT_SIZES.x)) corner.y = INPUT_SIZES.y;
    corner.x = 0;
  }
  return Line(base, corner, 0);
}

// Loads four channels of the input pixel that one tap reads.
vec4 load_channels(Line line, Quad quad) {
  uint padded = max((CHANNELS + 3) / 4 * 4, 4);
  uint tap = (padded % quad.span == 0 ? quad.start : k_of(quad)) / padded;
  int channel = quad.start - int(tap * padded) + quad.offset;
  ivec3 offset = coordinates(tap, max(KERNEL_HEIGHT, 1), max(KERNEL_WIDTH, 1)) * DILATION;
  bool has_pixel = all(lessThan(uvec3(line.pixel + offset), uvec3(INPUT_SIZES)));
  if (TRANSPOSED != 0) has_pixel = source(line.pixel, tap, offset);
  int at = line.base + pixel_offset(offset) + channel * CHANNEL_STRIDE;
  if (!has_pixel || !is_inside(quad)) return vec4(PADDING_VALUE);
  return load_strided(1, at, CHANNEL_STRIDE, 0, CHANNELS % 4 == 0 ? 4 : CHANNELS - channel);
}

// The scale and the zero point of a quantized weight.
vec2 load_scale(int first, int k) {
  int at = (first + int(k / QUANT_GROUP_SIZE)) * (1 + ASYMMETRIC);
  return vec2(load_real(2, at), ASYMMETRIC != 0 ? load_real(2, at + 1) : 0);
}

vec4 load_line(int side, Line line, Quad quad) {
  if (side == LEFT) return load_matrix(0, line.base, LEFT_K_STRIDE, quad);
  int k = k_of(quad);
  vec4 values = vec4(0);
  if (CHANNELS > 0) {
    values = load_channels(line, quad);
  } else if (TAPS > 0) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (k + i < K) values[i] = load_im2col(1, line.base, line.pixel, k + i);
    }
  } else if (BITS == 0) {
    values = load_matrix(1, line.base, RIGHT_K_STRIDE, quad);
  } else if (is_inside(quad)) {
    uint word = operands[1].words[line.base + (k * BITS >> 5)];
    vec2 scale = load_scale(line.scales, k);
    values = (unpacked(word, k * BITS & 31, BITS) - scale.y) * scale.x;
  }
  return values;
}
