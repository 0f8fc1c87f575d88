// Multiplies the slices in shared memory into the register tile: in fp32, in fp16 or in int8.

#if defined(INTEGER_DOT)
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
#elif defined(FP16)
#define Cell f16mat4x2
const int CELL_SIZE = 8;

Cell load_cell(int side, Line line, Quad quad) {
  f16vec4 low = f16vec4(load_line(side, line, quad));
  quad.offset += 4;
  return Cell(low, f16vec4(load_line(side, line, quad)));
}

f16vec2 multiply_add(f16vec2 a, f16vec2 b, f16vec2 sum) { return fma(a, b, sum); }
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
#ifdef FP16
  // Only one slice is summed in fp16, so that the error does not grow with K.
  f16vec2 partial[SUMS];
  [[unroll]] for (int i = 0; i < SUMS; ++i) partial[i] = f16vec2(0);
#else
#define partial sums
#endif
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
          partial[at] = multiply_add(row[part], columns[j][part], partial[at]);
        }
      }
    }
  }
#ifdef FP16
  [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] += float(partial[i].x) + float(partial[i].y);
#endif
}
