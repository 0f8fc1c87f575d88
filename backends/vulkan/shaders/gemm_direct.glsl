// The GEMM's K loop without shared memory, for Mali, where shared memory is no faster than cache.
//
// Both operands must be floats in aligned vec4s (quads), and COLUMNS_EACH must be 4. Reads past the
// matrix's edge are unchecked, which robustBufferAccess allows, and their sums are discarded.

void multiply(int left, int right, int first_row, int first_column) {
  bool along_columns = (VECTORS & RIGHT) == 0;
  // Addresses and strides count quads, which saves an instruction for each load.
  int row_step = (DOWN * LEFT_ROW_STRIDE) >> 2;
  int right_step = (along_columns ? RIGHT_K_STRIDE : RIGHT_COLUMN_STRIDE) >> 2;
  left = (left + (first_row + own_row()) * LEFT_ROW_STRIDE) >> 2;
  right = (right + (first_column + own_column()) * RIGHT_COLUMN_STRIDE) >> 2;
  for (int remaining = K; remaining > 0; remaining -= 4) {
    mat4 block;
    [[unroll]] for (int j = 0, at = right; j < 4; ++j, at += right_step) {
      block[j] = load_nth_quad(1, at);
    }
    // After this, block[k] holds the four columns' values at position k along K.
    if (!along_columns) block = transpose(block);
    [[unroll]] for (int i = 0, at = left; i < ROWS_EACH; ++i, at += row_step) {
      vec4 row = load_nth_quad(0, at);
      [[unroll]] for (int step = 0; step < 16; ++step) {
        // This order uses all four loads early, so the compiler keeps them together. Otherwise it
        // spills registers on Mali.
        int j = along_columns ? step / 4 : step % 4, part = along_columns ? step % 4 : step / 4;
        sums[4 * i + j] = fma(row[part], block[part][j], sums[4 * i + j]);
      }
    }
    left += 1;
    right += along_columns ? 4 * right_step : 1;
  }
}
