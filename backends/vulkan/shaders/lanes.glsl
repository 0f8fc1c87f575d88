// Reductions in which LANES neighbouring invocations, called lanes, share the work of one row.

// A power of two, up to 64.
OPTION(0, LANES);
const int SUM = 0, PRODUCT = 1, MAX = 2, MIN = 3, ARGMAX = 4, ARGMIN = 5;

shared vec2 partials[LARGEST_GROUP];

int lane_index() { return int(gl_LocalInvocationID.x) & (LANES - 1); }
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

// Combines a row's lanes. This has barriers, so even invocations with no row must call it.
vec2 across_lanes(int mode, vec2 value) {
  if (LANES == 1) return value;
  int self = int(gl_LocalInvocationID.x), lane = lane_index();
  partials[self] = value;
  barrier();
  for (int offset = LANES / 2; offset > 0; offset /= 2) {
    if (lane < offset) partials[self] = combine(mode, partials[self], partials[self + offset]);
    barrier();
  }
  value = partials[self - lane];
  barrier();
  return value;
}
