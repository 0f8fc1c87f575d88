#version 450
#extension GL_GOOGLE_include_directive : require
// A workgroup makes a square tile of a product through shared memory, 4 x 4 values an invocation.
#include "chain.glsl"
#include "factors.glsl"

// A bit for each side whose terms are neighbours in memory. Neighbouring invocations then read along
// the terms, and otherwise across them.
OPTION(3, ALONG_TERMS);

const int SIDE = GROUP == 256 ? 16 : 8, TILE = 4 * SIDE, QUADS = SIDE / 4;
shared vec4 left_tile[LARGEST_GROUP], right_tile[LARGEST_GROUP];

// The line of a tile that an invocation loads, and which four terms of it.
ivec2 share(int side) {
  int self = int(gl_LocalInvocationID.x);
  return (ALONG_TERMS & side) != 0 ? ivec2(self / QUADS, self % QUADS)
                                   : ivec2(self % TILE, self / TILE);
}

void main() {
  uint across = (COLUMNS + TILE - 1) / TILE, down = (ROWS + TILE - 1) / TILE;
  ivec3 tile = coordinates(group_index(), down, across) * ivec3(1, TILE, TILE);
  if (tile.x >= parameters.count) return;
  int left = address(0, tile.x), right = address(1, tile.x);
  int x = int(gl_LocalInvocationID.x) % SIDE, y = int(gl_LocalInvocationID.x) / SIDE;
  ivec2 l = share(1), r = share(2);
  // Lines past the edge repeat the last, and their sums are dropped.
  int row = min(tile.y + l.x, ROWS - 1), column = min(tile.z + r.x, COLUMNS - 1);

  mat4 sums = mat4(0);
  for (int k = 0; k < TERMS; k += SIDE) {
    left_tile[l.y * TILE + l.x] = left_terms(left, row, k + 4 * l.y);
    right_tile[r.y * TILE + r.x] = right_terms(right, column, k + 4 * r.y);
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

  // Rotating the sums keeps them in registers, with only one copy of the chain.
  [[dont_unroll]] for (row = tile.y + y; row < min(tile.y + TILE, ROWS); row += SIDE) {
    vec4 line = sums[0];
    sums = mat4(sums[1], sums[2], sums[3], line);
    [[dont_unroll]] for (column = tile.z + x; column < min(tile.z + TILE, COLUMNS); column += SIDE) {
      finish((tile.x * ROWS + row) * COLUMNS + column, from_real(line.x));
      line = line.yzwx;
    }
  }
}
