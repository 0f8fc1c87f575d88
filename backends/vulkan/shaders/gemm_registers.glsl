// Multiplies K slices of both operands, held in shared memory, into registers, in fp32 or int8.
// Sums in fp16 would be 8 dB noisier than PyTorch's float16, even over as few as 8 terms.

#ifdef INTEGER_DOT
#define Cell ivec4
const int CELL_SIZE = 16;

// OpSDot on four packed bytes. The glslang of Debian 12 has no name for it.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4450) int dot_bytes(int a, int b, spirv_literal int format);

int multiply_add(int a, int b, int sum) { return sum + dot_bytes(a, b, 0); }

Cell load_cell(int side, Line line, Quad quad) {
  ivec4 words;
  [[unroll]] for (int i = 0; i < 4; ++i, quad.offset += 4) {
    if (side == INT8_WEIGHTS) {
      words[i] = int(side == LEFT ? load_word(0, line.base, quad) : load_word(1, line.base, quad));
    } else {
      ivec4 x = ivec4(load_line(side, line, quad));
      words[i] = (x.x & 255) | (x.y & 255) << 8 | (x.z & 255) << 16 | x.w << 24;
    }
  }
  return words;
}
#else
#define Cell vec4
const int CELL_SIZE = 4;

float multiply_add(float a, float b, float sum) { return fma(a, b, sum); }
Cell load_cell(int side, Line line, Quad quad) { return load_line(side, line, quad); }
#endif

// Whether the next slice is loaded into registers while this one is multiplied.
TUNING(6, PREFETCH);
// The number of slices in shared memory, 1 or 2. Double buffering saves one barrier per slice.
TUNING(7, STAGES);
// The padding puts the cells that neighbouring invocations store into different memory banks.
const int PADDING_CELLS = CELLS < 8 ? 2 : 1;
const int LEFT_PITCH = TILE_ROWS + PADDING_CELLS, RIGHT_PITCH = TILE_COLUMNS + PADDING_CELLS;
shared Cell left_tile[STAGES * CELLS * LEFT_PITCH], right_tile[STAGES * CELLS * RIGHT_PITCH];

uint staging_order(uint line) { return line; }

void stage_cell(int side, int line, int cell, Cell value) {
  if (side == LEFT) {
    left_tile[cell * LEFT_PITCH + line] = value;
  } else {
    right_tile[cell * RIGHT_PITCH + line] = value;
  }
}

#include "gemm_staging.glsl"

void multiply_slice(int first_cell) {
  [[unroll]] for (int step = 0; step < CELLS; ++step) {
    int cell = first_cell + step;
    Cell columns[COLUMNS_EACH];
    [[unroll]] for (int j = 0; j < COLUMNS_EACH; ++j) {
      columns[j] = right_tile[cell * RIGHT_PITCH + own_column() + j * ACROSS];
    }
    [[unroll]] for (int i = 0; i < ROWS_EACH; ++i) {
      Cell row = left_tile[cell * LEFT_PITCH + own_row() + i * DOWN];
      [[unroll]] for (int part = 0; part < 4; ++part) {
        [[unroll]] for (int j = 0; j < COLUMNS_EACH; ++j) {
          int at = i * COLUMNS_EACH + j;
          sums[at] = multiply_add(row[part], columns[j][part], sums[at]);
        }
      }
    }
  }
}

void multiply(int left, int right, int first_row, int first_column) {
  find_lines(left, right, first_row, first_column);
  Cell fetched[SHARE];
  if (PREFETCH != 0 && K > 0) {
    [[unroll]] for (int i = 0; i < SHARE; ++i) fetched[i] = fetch(i, 0);
  }
  for (int k = 0, first_cell = 0; k < K; k += SLICE) {
    [[unroll]] for (int i = 0; i < SHARE; ++i) {
      stage(i, first_cell, PREFETCH != 0 ? fetched[i] : fetch(i, k));
    }
    barrier();
    if (PREFETCH != 0 && k + SLICE < K) {
      [[unroll]] for (int i = 0; i < SHARE; ++i) fetched[i] = fetch(i, k + SLICE);
    }
    multiply_slice(first_cell);
    if (STAGES == 1) {
      barrier();
    } else {
      first_cell ^= CELLS;
    }
  }
}
