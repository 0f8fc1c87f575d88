// Divides among a workgroup the copying (staging) of a K slice of both operands to shared memory.
// The including file defines Cell (a vector), CELL_SIZE, load_cell, staging_order and stage_cell.

// The sides that are contiguous along K. To coalesce loads, neighbouring invocations read along K
// for those, and along rows or columns otherwise.
OPTION(3, K_CONTIGUOUS);

const int SLICE = CELLS * CELL_SIZE;
// How many cells an invocation stages. The first LEFT_SHARE of them are of the left side.
const int LEFT_SHARE = TILE_ROWS * CELLS / GROUP;
const int SHARE = LEFT_SHARE + TILE_COLUMNS * CELLS / GROUP;

int side_of(int i) { return i < LEFT_SHARE ? LEFT : RIGHT; }

// Locates this invocation's i-th cell: its row or column in the tile, and its index along K.
ivec2 place_of(int i) {
  int side = side_of(i), nth = side == LEFT ? i : i - LEFT_SHARE;
  uint count = side == LEFT ? TILE_ROWS : TILE_COLUMNS, self = local_index();
  if ((K_CONTIGUOUS & side) != 0) {
    return ivec2(staging_order(self / CELLS) + nth * (GROUP / CELLS), self % CELLS);
  }
  return ivec2(self % count, (GROUP == count ? 0 : self / count) + nth * (GROUP / count));
}

Line lines[SHARE];

Cell fetch(int i, int k) {
  return load_cell(side_of(i), lines[i], Quad(k, place_of(i).y * CELL_SIZE, SLICE));
}

void stage(int i, int first_cell, Cell value) {
  stage_cell(side_of(i), place_of(i).x, first_cell + place_of(i).y, value);
}

// Rows and columns past the matrix's edge repeat the last valid one, and their sums are discarded.
void find_lines(int left, int right, int first_row, int first_column) {
  [[unroll]] for (int i = 0; i < SHARE; ++i) {
    lines[i] = side_of(i) == LEFT
                   ? line_of(LEFT, left, min(first_row + place_of(i).x, ROWS - 1))
                   : line_of(RIGHT, right, min(first_column + place_of(i).x, COLUMNS - 1));
  }
}
