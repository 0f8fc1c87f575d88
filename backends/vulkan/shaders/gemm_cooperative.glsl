// The GEMM on cooperative matrices, which multiply fp16 and add in fp32. Each of 2 x 2 subgroups
// has ROWS_EACH x COLUMNS_EACH square matrices of sums.

const int SIDE = DOWN / 2, CELL_SIZE = 4;
#define Matrix(type, use) coopmat<type, gl_ScopeSubgroup, SIDE, SIDE, use>

// The padding spreads the lines over the memory banks, and keeps each aligned to 16 bytes.
const int PITCH = CELLS + 2;
shared f16vec4 left_tile[TILE_ROWS * PITCH], right_tile[TILE_COLUMNS * PITCH];
shared float finished[4 * SIDE * SIDE];
Matrix(float, gl_MatrixUseAccumulator) sums[SUMS];

f16vec4 load_cell(int side, Line line, Quad quad) {
  return f16vec4(load_line(side, line, quad));
}

void stage_cell(int side, int line, int cell, f16vec4 value) {
  if (side == LEFT) {
    left_tile[line * PITCH + cell] = value;
  } else {
    right_tile[line * PITCH + cell] = value;
  }
}

void clear_sums() {
  [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] = Matrix(float, gl_MatrixUseAccumulator)(0);
}

// The first row and column, in the tile, of this subgroup's matrices.
int own_row(int i) { return i * DOWN + int(gl_SubgroupID / 2) * SIDE; }
int own_column(int j) { return j * ACROSS + int(gl_SubgroupID % 2) * SIDE; }

void multiply_slice() {
  [[unroll]] for (int cell = 0; cell < CELLS; cell += SIDE / CELL_SIZE) {
    Matrix(float16_t, gl_MatrixUseB) columns[COLUMNS_EACH];
    [[unroll]] for (int j = 0; j < COLUMNS_EACH; ++j) {
      coopMatLoad(columns[j], right_tile, own_column(j) * PITCH + cell, PITCH,
                  gl_CooperativeMatrixLayoutColumnMajor);
    }
    [[unroll]] for (int i = 0; i < ROWS_EACH; ++i) {
      Matrix(float16_t, gl_MatrixUseA) rows;
      coopMatLoad(rows, left_tile, own_row(i) * PITCH + cell, PITCH,
                  gl_CooperativeMatrixLayoutRowMajor);
      [[unroll]] for (int j = 0; j < COLUMNS_EACH; ++j) {
        sums[i * COLUMNS_EACH + j] = coopMatMulAdd(rows, columns[j], sums[i * COLUMNS_EACH + j]);
      }
    }
  }
}

// Which invocation holds which sum is unspecified, so the epilogue gets them from shared memory.
void write_sums(ivec3 tile, int rows, int columns) {
  int first = int(gl_SubgroupID) * SIDE * SIDE;
  [[dont_unroll]] for (int matrix = 0; matrix < SUMS; ++matrix) {
    coopMatStore(sums[0], finished, first, SIDE, gl_CooperativeMatrixLayoutRowMajor);
    [[unroll]] for (int i = 1; i < SUMS; ++i) sums[i - 1] = sums[i];
    barrier();
    [[dont_unroll]] for (int i = int(gl_SubgroupInvocationID); i < SIDE * SIDE; i += GROUP / 4) {
      int row = tile.y + own_row(matrix / COLUMNS_EACH) + i / SIDE;
      int column = tile.z + own_column(matrix % COLUMNS_EACH) + i % SIDE;
      if (row < rows && column < columns) {
        write_result((tile.x * rows + row) * columns + column, from_real(finished[first + i]));
      }
    }
    barrier();
  }
}
