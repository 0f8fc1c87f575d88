#version 450
#extension GL_GOOGLE_include_directive : require
// Attention with an online softmax, as in FlashAttention: the scores exist one tile at a time.
//
// A team of 16 invocations (lanes) works on four query rows, the components of a vec4. Each lane
// scores some keys of a tile, and then sums some columns of the tile's values. With few rows, as in
// decoding, several teams divide the tiles of the same rows among them, and merge their results.
//
// Operands 0 to 2 are the queries, keys and values. If MASKED, operand 3 is the mask, and operand 4
// has the position after each row's last unmasked key. A workgroup never reads the trailing keys
// that are masked for all of its rows.
#include "chain.glsl"

OPTION(0, MASKED);
OPTION(1, CAUSAL);
// One bit each for the queries, keys and values, set if the rows consist of aligned vec4s (quads).
OPTION(2, VECTORS);
// Whether to scale by 1 / sqrt(HEAD_SIZE) instead of by SCALE.
OPTION(3, DEFAULT_SCALE);
// Only the runtime reads option 4, to choose QUADS_EACH.

TUNING(0, TEAMS);
TUNING(1, KEYS_EACH);
TUNING(2, QUADS_EACH);
const int LANES = 16, TILE = LANES * KEYS_EACH, TEAM_COLUMNS = 4 * LANES * QUADS_EACH;

// The rows of all the query heads that share a head of keys are one matrix.
#define ROWS PARAM(0)
#define COLUMNS PARAM(1)
#define KEYS PARAM(2)
#define HEAD_SIZE PARAM(3)
#define ROWS_PER_HEAD PARAM(4)
#define SCALE intBitsToFloat(PARAM(5))
#define MASK_KEY_STRIDE PARAM(6)
#define KEY_STRIDE PARAM(7)
#define VALUE_STRIDE PARAM(8)
#define INNER_STRIDE(slot) PARAM(9 + slot)

shared vec4 weights[TEAMS * TILE], partials[TEAMS * LANES];
// State that outlives a tile is kept in shared memory, since Mali GPUs have no registers to spare.
// This is each lane's softmax denominator and, for each team's rows, the running maxima, the query
// and mask addresses, and the result of `ends_of`.
shared vec4 totals[TEAMS * LANES], team_largest[TEAMS];
shared ivec4 team_queries[TEAMS], team_masks[TEAMS], team_ends[TEAMS];
// What each team needs to write its results: its first row (counted across all matrices), how many
// rows it may write, and COLUMNS.
shared ivec3 team_places[TEAMS];
// The addresses of the matrix's keys and values.
shared ivec2 bases;
shared int group_end;

vec4 load_part(int slot, int row, int at, int size) {
  if ((VECTORS >> slot & 1) != 0) return load_quad(slot, row + at);
  return load_strided(slot, row, INNER_STRIDE(slot), at, size);
}

bvec4 is_hidden(vec4 scores) { return equal(floatBitsToUint(scores), uvec4(0xff800000u)); }

// exp(x - largest), which is 0 where x is minus infinity, even if `largest` is too. The exponent is
// never positive, so this needs none of safe_exp's branches.
vec4 share(vec4 x, vec4 largest) {
  precise vec4 shifted = x - largest;
  vec4 result = mix(exp(shifted), vec4(0), lessThan(shifted, vec4(-104)));
  [[unroll]] for (int i = 0; i < 4; ++i) result[i] = mix(result[i], NAN, is_nan(shifted[i]));
  return mix(result, vec4(0), is_hidden(x));
}

// Returns four rows' indices, counted across all matrices. Rows past the edge repeat the last one.
uvec4 rows_from(int matrix, int first) {
  return matrix * ROWS + min(first + ivec4(0, 1, 2, 3), ROWS - 1);
}

// The position after the last key that each row can see.
ivec4 ends_of(uvec4 rows) {
  ivec4 ends = ivec4(KEYS);
  if (CAUSAL != 0) ends = min(ends, ivec4(rows % ROWS_PER_HEAD) + 1);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (MASKED != 0) ends[i] = clamp(int(load(4, address(4, rows[i])).x), 0, ends[i]);
  }
  return ends;
}

vec4 masked(vec4 scores, ivec4 masks, int key) {
  [[unroll]] for (int i = 0; i < 4; ++i) {
    uint entry = load(3, masks[i] + key * MASK_KEY_STRIDE).x;
    float chosen = entry != 0 ? scores[i] : -INF;
    scores[i] = type_of(3) == BOOL ? chosen : scores[i] + uintBitsToFloat(entry);
  }
  return scores;
}

// The output accumulators. Each mat4 holds four columns of each of the team's four rows.
mat4 sums[QUADS_EACH];

// The first column of each of this lane's quads. A quad past the edge repeats the last valid quad.
int quad_columns[QUADS_EACH];

void add_value(int row, vec4 weight) {
  [[unroll]] for (int q = 0; q < QUADS_EACH; ++q) {
    vec4 value = load_part(2, row, quad_columns[q], COLUMNS);
    [[unroll]] for (int i = 0; i < 4; ++i) sums[q][i] = fma(vec4(weight[i]), value, sums[q][i]);
  }
}

void scale_sums(vec4 factors) {
  [[unroll]] for (int q = 0; q < QUADS_EACH; ++q) {
    [[unroll]] for (int i = 0; i < 4; ++i) sums[q][i] *= factors[i];
  }
}

// Returns the sum or the maximum of the values of `count` invocations, `stride` apart.
vec4 gathered(vec4 value, bool adds, int first, int stride, int count) {
  partials[local_index()] = value;
  barrier();
  value = partials[first];
  for (int i = 1; i < count; ++i) {
    vec4 other = partials[first + i * stride];
    value = adds ? value + other : max(value, other);
  }
  barrier();
  return value;
}

void main() {
  // A workgroup covers `blocks` blocks of four rows, and `turns` teams share each block's keys.
  // runtime/tuning.cpp must count the workgroups in the same way.
  int blocks = min(1 << (findMSB((ROWS + 3) / 4 - 1) + 1), TEAMS), turns = TEAMS / blocks;
  uint down = (ROWS + 4 * blocks - 1) / (4 * blocks);
  uint across = (COLUMNS + TEAM_COLUMNS - 1) / TEAM_COLUMNS;
  int matrix = int(group_index() / across / down);
  if (matrix >= parameters.count) return;
  int lane = local_index() & (LANES - 1), team = local_index() / LANES, turn = team & (turns - 1);
  int first_row = 4 * (int(group_index() / across % down) * blocks + team / turns);
  int column = int(group_index() % across) * TEAM_COLUMNS + 4 * lane;

  uvec4 rows = rows_from(matrix, first_row);
  ivec4 ends = ends_of(rows), queries, masks = ivec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    queries[i] = address(0, rows[i]);
    if (MASKED != 0) masks[i] = address(3, rows[i]);
  }
  int end = first_row < ROWS ? max(max(ends.x, ends.y), max(ends.z, ends.w)) : 0;
  if (local_index() == 0) group_end = 0, bases = ivec2(address(1, matrix), address(2, matrix));
  totals[local_index()] = vec4(0);
  if (lane == 0) {
    team_largest[team] = vec4(-INF);
    team_queries[team] = queries;
    team_masks[team] = masks;
    team_ends[team] = ends;
    team_places[team] = ivec3(matrix * ROWS + first_row, turn == 0 ? ROWS - first_row : 0, COLUMNS);
  }
  barrier();
  if (lane == 0) atomicMax(group_end, end);
  barrier();

  float scale = DEFAULT_SCALE != 0 ? 1 / sqrt(max(HEAD_SIZE, 1)) : SCALE;
  [[unroll]] for (int q = 0; q < QUADS_EACH; ++q) {
    sums[q] = mat4(0);
    quad_columns[q] = min(column + 4 * LANES * q, (COLUMNS - 1) & ~3);
  }
  for (uint passed = 0; passed < group_end; passed += turns * TILE) {
    int start = int(passed) + turn * TILE, count = clamp(end - start, 0, TILE);
    int keys = bases.x;
    queries = team_queries[team];
    vec4 scores[KEYS_EACH];
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) scores[j] = vec4(0);
    for (int at = 0; at < (count > 0 ? HEAD_SIZE : 0); at += 4) {
      vec4 parts[KEYS_EACH];
      [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
        int key = min(start + lane + j * LANES, end - 1);
        parts[j] = load_part(1, keys + key * KEY_STRIDE, at, HEAD_SIZE);
      }
      [[unroll]] for (int i = 0; i < 4; ++i) {
        vec4 query = load_part(0, queries[i], at, HEAD_SIZE);
        [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
          [[unroll]] for (int p = 0; p < 4; ++p) {
            scores[j][i] = fma(query[p], parts[j][p], scores[j][i]);
          }
        }
      }
    }

    vec4 largest = team_largest[team], top = largest;
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
      int key = start + lane + j * LANES;
      scores[j] *= scale;
      if (MASKED != 0 && key < end) scores[j] = masked(scores[j], team_masks[team], key);
      if (CAUSAL != 0) {
        scores[j] = mix(vec4(-INF), scores[j], lessThan(ivec4(key), team_ends[team]));
      }
      if (key >= end) scores[j] = vec4(-INF);
      top = max(top, scores[j]);
    }
    top = gathered(top, false, team * LANES, 1, LANES);
    vec4 decay = share(largest, top);
    if (lane == 0) team_largest[team] = top;
    vec4 total = totals[local_index()] * decay;
    scale_sums(decay);
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
      vec4 weight = share(scores[j], top);
      weights[team * TILE + lane + j * LANES] = weight;
      total += weight;
    }
    totals[local_index()] = total;
    barrier();

    int key = 0, row = bases.y + start * VALUE_STRIDE;
    [[dont_unroll]] for (; key + 4 <= count; key += 4) {
      [[unroll]] for (int j = 0; j < 4; ++j) {
        add_value(row + (key + j) * VALUE_STRIDE, weights[team * TILE + key + j]);
      }
    }
    [[dont_unroll]] for (; key < count; ++key) {
      add_value(row + key * VALUE_STRIDE, weights[team * TILE + key]);
    }
  }

  // Merge the teams that shared rows. A row that sees no key has a total of 0, and gives zeros.
  int partner = (team - turn) * LANES + lane;
  vec4 largest = team_largest[team];
  vec4 decay = share(largest, gathered(largest, false, partner, LANES, turns));
  vec4 total = gathered(totals[local_index()] * decay, true, partner, LANES, turns);
  total = gathered(total, true, team * LANES, 1, LANES);
  scale_sums(decay / mix(total, vec4(1), equal(floatBitsToUint(total), uvec4(0))));
  ivec3 place = team_places[team];
  [[dont_unroll]] for (int part = 0; part < 4 * QUADS_EACH; ++part) {
    vec4 quad = gathered(sums[0][0], true, partner, LANES, turns);
    [[unroll]] for (int i = 1; i < 4 * QUADS_EACH; ++i) {
      sums[(i - 1) / 4][(i - 1) % 4] = sums[i / 4][i % 4];
    }
    int row = part % 4, first = column + part / 4 * 4 * LANES;
    int last = row < place.y ? min(first + 4, place.z) : 0;
    [[dont_unroll]] for (int at = first; at < last; ++at, quad = quad.yzwx) {
      write_result((place.x + row) * place.z + at, from_real(quad.x));
    }
  }
}
