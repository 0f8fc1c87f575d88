// The GEMM on cooperative matrices, which multiply fp16 and add in fp32. Each subgroup has
// ROWS_EACH x COLUMNS_EACH square matrices of sums.

// The side of a matrix. The workgroup has DOWN / SIDE by ACROSS / SIDE subgroups.
TUNING(8, SIDE);
const int SUBGROUPS_ACROSS = ACROSS / SIDE, SUBGROUP_COUNT = DOWN / SIDE * SUBGROUPS_ACROSS;
#define Matrix(type, use) coopmat<type, gl_ScopeSubgroup, SIDE, SIDE, use>

// Shared memory is an array of cells, each of eight fp16 values. A matrix's rows must be aligned to
// 16 bytes, and shared memory is aligned only to its element type, so a cell cannot be smaller.
#define Cell uvec4
const int CELL_SIZE = 8;

// A line is a row of the left operand or a column of the right. PITCH is the stride between lines,
// in cells. It is odd, to avoid bank conflicts.
const int PITCH = CELLS + 1;
const int SUM_CELLS = SIDE * SIDE / 4;
// Holds one slice along K of the tile's rows, and then of its columns. The epilogue reuses this
// memory to hold one matrix of sums per subgroup.
shared Cell staged[(TILE_ROWS + TILE_COLUMNS) * PITCH];
Matrix(float, gl_MatrixUseAccumulator) sums[SUMS];

uvec2 load_halves(int side, Line line, Quad quad) {
  if (has_half_quads(side)) {
    if (!is_inside(quad)) return uvec2(0);
    uint at = uint(line.base + k_of(quad)) / 4;
    return side == LEFT ? operands2[0].words[at] : operands2[1].words[at];
  }
  f16vec4 values = f16vec4(load_line(side, line, quad));
  return uvec2(packFloat2x16(values.xy), packFloat2x16(values.zw));
}

Cell load_cell(int side, Line line, Quad quad) {
  if (has_half_quads(side) && (VECTORS & side * OCTETS) != 0 && K_DIVISOR >= 8) {
    if (!is_inside(quad)) return Cell(0);
    uint at = uint(line.base) / 8 + uint(k_of(quad)) / 8;
    return side == LEFT ? operands4[0].words[at] : operands4[1].words[at];
  }
  Quad next = Quad(quad.start, quad.offset + 4, quad.span);
  return Cell(load_halves(side, line, quad), load_halves(side, line, next));
}

// Eight neighbouring invocations store at once. With four cells per line, this pairs up lines that
// are four apart, because those lie in different memory banks.
uint staging_order(uint line) {
  return CELLS == 4 ? (line & ~7) | (line & 1) << 2 | (line & 6) >> 1 : line;
}

void stage_cell(int side, int line, int cell, Cell value) {
  staged[(side == LEFT ? line : TILE_ROWS + line) * PITCH + cell] = value;
}

void clear_sums() {
  [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] = Matrix(float, gl_MatrixUseAccumulator)(0);
}

// The first row and column, in the tile, of this subgroup's matrices.
int own_row(int i) { return i * DOWN + int(gl_SubgroupID / SUBGROUPS_ACROSS) * SIDE; }
int own_column(int j) { return j * ACROSS + int(gl_SubgroupID % SUBGROUPS_ACROSS) * SIDE; }

#include "gemm_staging.glsl"

// A slice has an even number of steps along K. One step's matrices are multiplied while those of
// the next are loaded.
const int STEPS = SLICE / SIDE;
Matrix(float16_t, gl_MatrixUseA) rows[2 * ROWS_EACH];
Matrix(float16_t, gl_MatrixUseB) columns[2 * COLUMNS_EACH];

void load_step(int step) {
  int cell = step * SIDE / CELL_SIZE;
  [[unroll]] for (int j = 0; j < COLUMNS_EACH; ++j) {
    coopMatLoad(columns[2 * j + step % 2], staged, (TILE_ROWS + own_column(j)) * PITCH + cell,
                PITCH, gl_CooperativeMatrixLayoutColumnMajor);
  }
  [[unroll]] for (int i = 0; i < ROWS_EACH; ++i) {
    coopMatLoad(rows[2 * i + step % 2], staged, own_row(i) * PITCH + cell, PITCH,
                gl_CooperativeMatrixLayoutRowMajor);
  }
}

void multiply_step(int step, int first_sum, int end_sum) {
  [[unroll]] for (int at = first_sum; at < end_sum; ++at) {
    int i = 2 * (at / COLUMNS_EACH) + step % 2, j = 2 * (at % COLUMNS_EACH) + step % 2;
    sums[at] = coopMatMulAdd(rows[i], columns[j], sums[at]);
  }
}

// This invocation's share of the next K slice, prefetched into registers.
Cell fetched[SHARE];

// Stores `fetched` to shared memory, and starts to load the slice at `k`. Past the end of K it
// reloads the last slice, because a branch would make NVIDIA's compiler wait for each load at once.
void advance(int k) {
  [[unroll]] for (int i = 0; i < SHARE; ++i) stage(i, 0, fetched[i]);
  [[unroll]] for (int i = 0; i < SHARE; ++i) fetched[i] = fetch(i, min(k, (K - 1) & -SLICE));
}

void multiply(int left, int right, int first_row, int first_column) {
  if (K == 0) return;
  find_lines(left, right, first_row, first_column);
  [[unroll]] for (int i = 0; i < SHARE; ++i) fetched[i] = fetch(i, 0);
  advance(SLICE);
  barrier();
  load_step(0);
  [[dont_unroll]] for (int k = 0; k < K; k += SLICE) {
    [[unroll]] for (int step = 1; step < STEPS; ++step) {
      load_step(step);
      multiply_step(step - 1, 0, SUMS);
    }
    // The last step straddles the barriers, so that the matrix units have work meanwhile.
    barrier();
    advance(k + 2 * SLICE);
    multiply_step(STEPS - 1, 0, SUMS / 2);
    barrier();
    load_step(0);
    multiply_step(STEPS - 1, SUMS / 2, SUMS);
  }
}

// Which invocation holds which sum is unspecified, so the epilogue gets them from shared memory.
void write_sums(ivec3 tile, ivec2 sides) {
  const int LANES = GROUP / SUBGROUP_COUNT;
  uint first = gl_SubgroupID * SUM_CELLS;
  [[dont_unroll]] for (int matrix = 0; matrix < SUMS; ++matrix) {
    barrier();
    // Comparing with each index avoids dynamic indexing, so the sums stay in registers.
    [[unroll]] for (int i = 0; i < SUMS; ++i) {
      if (i == matrix) {
        coopMatStore(sums[i], staged, first, SIDE / 4, gl_CooperativeMatrixLayoutRowMajor);
      }
    }
    barrier();
    ivec2 corner = ivec2(own_row(matrix / COLUMNS_EACH), own_column(matrix % COLUMNS_EACH));
    [[dont_unroll]] for (uint done = 0; done < SIDE * SIDE; done += BATCH * LANES) {
      uint at = done + gl_SubgroupInvocationID;
      float values[BATCH];
      [[unroll]] for (int i = 0; i < BATCH; ++i) {
        values[i] = uintBitsToFloat(staged[first + at / 4 + i * LANES / 4][at % 4]);
      }
      ivec2 place = tile.yz + corner + ivec2(at / SIDE, at % SIDE);
      write_batch(tile.x, sides, place, ivec2(LANES / SIDE, 0), values);
    }
  }
}
