#version 450
#extension GL_GOOGLE_include_directive : require
// Tiled GEMM. A workgroup computes a tile of the result, whose sums stay in registers.
#ifdef INTEGER_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif
#ifdef COOPERATIVE
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#define SUBGROUPS
#endif
#include "chain.glsl"
#include "gemm_operands.glsl"

TUNING(0, ROWS_EACH);
TUNING(1, COLUMNS_EACH);
TUNING(2, DOWN);
TUNING(3, ACROSS);
// The number of vectors (cells) along K that one iteration of the K loop reads per row or column.
TUNING(4, CELLS);
// How many results the epilogue computes together, so that their loads overlap.
TUNING(5, BATCH);
const int TILE_ROWS = DOWN * ROWS_EACH, TILE_COLUMNS = ACROSS * COLUMNS_EACH;
const int SUMS = ROWS_EACH * COLUMNS_EACH;

// Writes sums to a matrix, but not past its edge. The first one's row and column are `place`, and
// the others follow at intervals of `step`.
void write_batch(int matrix, ivec2 sides, ivec2 place, ivec2 step, float values[BATCH]) {
  uint index = (matrix * sides.x + place.x) * sides.y + place.y, stride = step.x * sides.y + step.y;
  if (BATCH > 1 && all(lessThan(place + (BATCH - 1) * step, sides))) {
    // The compiler cannot move a load past a store or a branch, so do the epilogue's loads first.
    uvec2 results[BATCH];
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      results[i] = chain(index + i * stride, from_real(values[i]));
    }
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      store(result_address(index + i * stride), results[i]);
    }
    return;
  }
  [[dont_unroll]] for (int i = 0; i < BATCH && all(lessThan(place + i * step, sides)); ++i) {
    write_result(index + i * stride, from_real(values[0]));
    [[unroll]] for (int j = 1; j < BATCH; ++j) values[j - 1] = values[j];
  }
}

// Each variant defines clear_sums, multiply and write_sums.
#if defined(COOPERATIVE)
#include "gemm_cooperative.glsl"
#elif defined(DIRECT)
#include "gemm_sums.glsl"
#include "gemm_direct.glsl"
#else
#include "gemm_sums.glsl"
#include "gemm_registers.glsl"
#endif

// The epilogue reads these from shared memory, so they occupy no registers during the K loop.
shared ivec3 kept_tile;
shared ivec2 kept_sides;

void main() {
  uint across = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
  uint down = (ROWS + TILE_ROWS - 1) / TILE_ROWS;
  // The matrix, and the tile's first row and column in it.
  ivec3 tile = coordinates(group_index(), down, across) * ivec3(1, TILE_ROWS, TILE_COLUMNS);
  if (tile.x >= parameters.count) return;
  if (local_index() == 0) kept_tile = tile, kept_sides = ivec2(ROWS, COLUMNS);
  barrier();
  clear_sums();
  multiply(address(0, tile.x), address(1, tile.x), tile.y, tile.z);
  write_sums(kept_tile, kept_sides);
}
