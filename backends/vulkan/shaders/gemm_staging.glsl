// The GEMM's loop over K, which stages each slice of both operands in shared memory. The file that
// is included before this one defines CELL_SIZE, load_cell, stage_cell and multiply_slice.

// The sides that are contiguous along K. To coalesce loads, neighbouring invocations read along K
// for those, and along rows or columns otherwise.
OPTION(3, K_CONTIGUOUS);

const int SLICE = CELLS * CELL_SIZE;
// How many cells of each side an invocation stages.
const int LEFT_SHARE = TILE_ROWS * CELLS / GROUP, RIGHT_SHARE = TILE_COLUMNS * CELLS / GROUP;
// runtime/tuning.cpp keeps a tile's side within the workgroup's size, so this bounds both.
const int MOST_SHARE = CELLS;

// The line in the tile, and the cell along K, of the i-th cell of this invocation's share.
ivec2 place_of(int side, int i) {
  uint lines = side == LEFT ? TILE_ROWS : TILE_COLUMNS, self = local_index();
  if ((K_CONTIGUOUS & side) != 0) return ivec2(self / CELLS + i * (GROUP / CELLS), self % CELLS);
  return ivec2(self % lines, (GROUP == lines ? 0 : self / lines) + i * (GROUP / lines));
}

void stage(int side, Line line, ivec2 place, int k) {
  stage_cell(side, place.x, place.y, load_cell(side, line, Quad(k, place.y * CELL_SIZE, SLICE)));
}

void multiply(int left, int right, int first_row, int first_column) {
  // Lines past the edge repeat the last valid one, and their sums are discarded.
  Line rows[MOST_SHARE], columns[MOST_SHARE];
  [[unroll]] for (int i = 0; i < LEFT_SHARE; ++i) {
    rows[i] = line_of(LEFT, left, min(first_row + place_of(LEFT, i).x, ROWS - 1));
  }
  [[unroll]] for (int i = 0; i < RIGHT_SHARE; ++i) {
    columns[i] = line_of(RIGHT, right, min(first_column + place_of(RIGHT, i).x, COLUMNS - 1));
  }
  for (int k = 0; k < K; k += SLICE) {
    [[unroll]] for (int i = 0; i < LEFT_SHARE; ++i) stage(LEFT, rows[i], place_of(LEFT, i), k);
    [[unroll]] for (int i = 0; i < RIGHT_SHARE; ++i) {
      stage(RIGHT, columns[i], place_of(RIGHT, i), k);
    }
    barrier();
    multiply_slice();
    barrier();
  }
}
