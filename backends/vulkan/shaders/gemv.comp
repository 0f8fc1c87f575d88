#version 450
#extension GL_GOOGLE_include_directive : require
// Multiplies a few input rows by a matrix of float, 8-bit or 4-bit weights, as in an LLM's
// decoding. A group of LANES invocations computes four output columns of one row, and divides K
// among its members. Each input value is loaded once and used for all four columns.
//
// An invocation reads a block of BLOCK consecutive weights from a column with one vector load. So
// both operands must be contiguous and aligned along K, K must be a multiple of BLOCK, and all the
// weights of a block must have the same scale.
#include "chain.glsl"
#include "gemm_operands.glsl"
#include "lanes.glsl"

const int WEIGHT_BITS = INT8_WEIGHTS != 0 ? 8 : BITS;
const int BLOCK = WEIGHT_BITS == 4 ? 32 : WEIGHT_BITS == 8 ? 16 : 4;

// Returns the dot products of the input's block at `k` with the same block of four columns.
vec4 block_products(int left, int right, ivec4 columns, int k) {
  vec4 sums = vec4(0);
  ivec4 starts = right + columns * RIGHT_COLUMN_STRIDE;
  if (BLOCK == 4) {
    vec4 x = load_quad(0, left + k);
    [[unroll]] for (int j = 0; j < 4; ++j) sums[j] = dot(x, load_quad(1, starts[j] + k));
    return sums;
  }
  uvec4 blocks[4];
  [[unroll]] for (int j = 0; j < 4; ++j) {
    blocks[j] = operands4[1].words[uint(starts[j]) / 4 + uint(k) / BLOCK];
  }
  float input_sum = 0;
  [[unroll]] for (int i = 0; i < BLOCK; i += 4) {
    vec4 x = load_quad(0, left + k + i);
    int bit = i * WEIGHT_BITS;
    input_sum += x.x + x.y + x.z + x.w;
    [[unroll]] for (int j = 0; j < 4; ++j) {
      vec4 weights = unpacked(blocks[j][bit / 32], bit % 32, WEIGHT_BITS);
      [[unroll]] for (int part = 0; part < 4; ++part) {
        sums[j] = fma(x[part], weights[part], sums[j]);
      }
    }
  }
  if (INT8_WEIGHTS != 0) return sums;
  [[unroll]] for (int j = 0; j < 4; ++j) {
    vec2 scale = load_scale(columns[j] * SCALES_PER_COLUMN, k);
    sums[j] = (ASYMMETRIC != 0 ? sums[j] - scale.y * input_sum : sums[j]) * scale.x;
  }
  return sums;
}

void main() {
  bool has_row = item_index() < parameters.count;
  ivec3 at = coordinates(row_index(), ROWS, (COLUMNS + 3) / 4) * ivec3(1, 1, 4);
  int left = address(0, at.x) + at.y * LEFT_ROW_STRIDE, right = address(1, at.x);
  ivec4 columns = min(at.z + ivec4(0, 1, 2, 3), COLUMNS - 1);
  vec4 sums = vec4(0);
  for (uint k = BLOCK * lane_index(); k < (has_row ? K : 0); k += BLOCK * LANES) {
    sums += block_products(left, right, columns, int(k));
  }
  [[unroll]] for (int j = 0; j < 4; ++j) sums[j] = across_lanes(SUM, vec2(sums[j])).x;
  [[dont_unroll]] for (int j = lane_index(); has_row && j < min(4, COLUMNS - at.z); j += LANES) {
    float sum = j == 0 ? sums.x : j == 1 ? sums.y : j == 2 ? sums.z : sums.w;
    write_result((at.x * ROWS + at.y) * COLUMNS + at.z + j, from_real(sum));
  }
}
