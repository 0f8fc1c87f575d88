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

// Shifting the sums avoids dynamic indexing, so they stay in registers with one copy of the
// epilogue's code.
void write_sums(ivec3 tile, int rows, int columns) {
  int row_end = min(tile.y + TILE_ROWS, rows), first = tile.z + own_column();
  int column_end = min(first + COLUMNS_EACH * COLUMN_STEP, columns);
  [[dont_unroll]] for (int row = tile.y + own_row(); row < row_end; row += DOWN) {
    [[dont_unroll]] for (int column = first; column < column_end; column += COLUMN_STEP) {
      write_result((tile.x * rows + row) * columns + column, from_real(float(sums[0])));
      [[unroll]] for (int j = 1; j < COLUMNS_EACH; ++j) sums[j - 1] = sums[j];
    }
    [[unroll]] for (int i = COLUMNS_EACH; i < SUMS; ++i) sums[i - COLUMNS_EACH] = sums[i];
  }
}
