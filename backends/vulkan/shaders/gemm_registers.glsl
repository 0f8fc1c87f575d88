// Multiplies the slices in shared memory into the register tile: in fp32 or in int8.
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

// The padding puts the cells that neighbouring invocations store into different memory banks.
const int LEFT_PITCH = TILE_ROWS + 2, RIGHT_PITCH = TILE_COLUMNS + 2;
shared Cell left_tile[CELLS * LEFT_PITCH], right_tile[CELLS * RIGHT_PITCH];

void stage_cell(int side, int line, int cell, Cell value) {
  if (side == LEFT) {
    left_tile[cell * LEFT_PITCH + line] = value;
  } else {
    right_tile[cell * RIGHT_PITCH + line] = value;
  }
}

void multiply_slice() {
  [[unroll]] for (int cell = 0; cell < CELLS; ++cell) {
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
