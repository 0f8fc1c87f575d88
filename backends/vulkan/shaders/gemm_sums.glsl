// The GEMM's register tile. Each of DOWN x ACROSS invocations has ROWS_EACH x COLUMNS_EACH sums.

#ifdef INTEGER_DOT
int sums[SUMS];
#else
float sums[SUMS];
#endif

// An invocation's rows are DOWN apart, and its columns are COLUMN_STEP apart.
#ifdef DIRECT
const int COLUMN_STEP = 1;
int own_column() { return int(uint(local_index()) % ACROSS) * COLUMNS_EACH; }
#else
const int COLUMN_STEP = ACROSS;
int own_column() { return int(uint(local_index()) % ACROSS); }
#endif
int own_row() { return int(uint(local_index()) / ACROSS); }

void clear_sums() {
  [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] = 0;
}

// Writes this invocation's sums. Each step reads the front of `sums` and shifts the rest down.
// Dynamic indexing would spill them from registers, and unrolling would repeat the epilogue's code.
void write_sums(ivec3 tile, ivec2 sides) {
  int row_end = min(tile.y + TILE_ROWS, sides.x), first = tile.z + own_column();
  int column_end = min(first + COLUMNS_EACH * COLUMN_STEP, sides.y);
  [[dont_unroll]] for (int row = tile.y + own_row(); row < row_end; row += DOWN) {
    [[dont_unroll]] for (int column = first; column < column_end; column += BATCH * COLUMN_STEP) {
      float values[BATCH];
      [[unroll]] for (int j = 0; j < BATCH; ++j) values[j] = float(sums[j]);
      write_batch(tile.x, sides, ivec2(row, column), ivec2(0, COLUMN_STEP), values);
      [[unroll]] for (int j = BATCH; j < COLUMNS_EACH; ++j) sums[j - BATCH] = sums[j];
    }
    [[unroll]] for (int i = COLUMNS_EACH; i < SUMS; ++i) sums[i - COLUMNS_EACH] = sums[i];
  }
}
