#version 450
#extension GL_GOOGLE_include_directive : require
// Tiled GEMM. A workgroup computes a square tile in shared memory, 4 x 4 values per invocation.
#include "chain.glsl"
#include "gemm_operands.glsl"

// Bit 0 (left operand) or bit 1 (right) is set if the operand is contiguous along K. To coalesce
// loads, neighbouring invocations read along K if it is set, and along rows or columns otherwise.
OPTION(3, K_CONTIGUOUS);

const int SIDE = GROUP == 256 ? 16 : 8, TILE = 4 * SIDE, QUADS = SIDE / 4;
shared vec4 left_tile[LARGEST_GROUP], right_tile[LARGEST_GROUP];

// Returns which row or column of the tile this invocation loads, and which four elements of K.
ivec2 load_position(int side) {
  int self = int(gl_LocalInvocationID.x);
  return (K_CONTIGUOUS & side) != 0 ? ivec2(self / QUADS, self % QUADS)
                                   : ivec2(self % TILE, self / TILE);
}

void main() {
  uint across = (COLUMNS + TILE - 1) / TILE, down = (ROWS + TILE - 1) / TILE;
  ivec3 tile = coordinates(group_index(), down, across) * ivec3(1, TILE, TILE);
  if (tile.x >= parameters.count) return;
  int left = address(0, tile.x), right = address(1, tile.x);
  int x = int(gl_LocalInvocationID.x) % SIDE, y = int(gl_LocalInvocationID.x) / SIDE;
  ivec2 l = load_position(1), r = load_position(2);
  // Rows and columns past the edge repeat the last valid one, and their sums are discarded.
  int row = min(tile.y + l.x, ROWS - 1), column = min(tile.z + r.x, COLUMNS - 1);

  mat4 sums = mat4(0);
  for (int k = 0; k < K; k += SIDE) {
    left_tile[l.y * TILE + l.x] = load_left(left, row, k + 4 * l.y);
    right_tile[r.y * TILE + r.x] = load_right(right, column, k + 4 * r.y);
    barrier();
    [[unroll]] for (int quad = 0; quad < QUADS; ++quad) {
      mat4 columns;
      [[unroll]] for (int i = 0; i < 4; ++i) columns[i] = right_tile[quad * TILE + x + i * SIDE];
      [[unroll]] for (int i = 0; i < 4; ++i) {
        sums[i] += left_tile[quad * TILE + y + i * SIDE] * columns;
      }
    }
    barrier();
  }

  // Rotating the sums avoids dynamic indexing, which keeps them in registers without unrolling.
  [[dont_unroll]] for (row = tile.y + y; row < min(tile.y + TILE, ROWS); row += SIDE) {
    vec4 line = sums[0];
    sums = mat4(sums[1], sums[2], sums[3], line);
    [[dont_unroll]] for (column = tile.z + x; column < min(tile.z + TILE, COLUMNS); column += SIDE) {
      write_result((tile.x * ROWS + row) * COLUMNS + column, from_real(line.x));
      line = line.yzwx;
    }
  }
}
