// Reductions in which LANES neighbouring invocations, called lanes, share the work of one row.

// A power of two, up to 64.
OPTION(0, LANES);
#ifdef SUBGROUPS
TUNING(0, SUBGROUP);
#else
const int SUBGROUP = 1;
#endif
const int SUM = 0, PRODUCT = 1, MAX = 2, MIN = 3, ARGMAX = 4, ARGMIN = 5;

shared vec2 partials[LARGEST_GROUP];

int lane_index() { return local_index() & (LANES - 1); }
uint row_index() { return item_index() / LANES; }

// A partial result is a vec2: the value and, for ARGMAX and ARGMIN, its index.
vec2 identity(int mode) {
  return vec2(mode <= PRODUCT ? float(mode) : mode == MAX || mode == ARGMAX ? -INF : INF, INF);
}

vec2 combine(int mode, vec2 a, vec2 b) {
  if (mode <= PRODUCT) return vec2(mode == SUM ? a.x + b.x : a.x * b.x, 0);
  if (mode <= MIN) return vec2(mode == MAX ? maximum(a.x, b.x) : minimum(a.x, b.x), 0);
  if (is_nan(a.x) != is_nan(b.x)) return is_nan(a.x) ? a : b;
  if (is_nan(a.x) || a.x == b.x) return a.y < b.y ? a : b;
  return (a.x > b.x) == (mode == ARGMAX) ? a : b;
}

// Combines a row's lanes: by shuffles within a subgroup, and through shared memory beyond it. This
// has barriers, so even invocations with no row must call it.
vec2 across_lanes(int mode, vec2 value) {
#ifdef SUBGROUPS
  [[unroll]] for (int bit = 0; bit < 6; ++bit) {
    if ((1 << bit) < min(LANES, SUBGROUP)) {
      value = combine(mode, value, subgroupShuffleXor(value, 1 << bit));
    }
  }
#endif
  if (LANES <= SUBGROUP) return value;
  int self = local_index(), lane = lane_index();
  partials[self] = value;
  barrier();
  for (int offset = LANES / 2; offset >= SUBGROUP; offset /= 2) {
    if (lane < offset) partials[self] = combine(mode, partials[self], partials[self + offset]);
    barrier();
  }
  value = partials[self - lane];
  barrier();
  return value;
}
