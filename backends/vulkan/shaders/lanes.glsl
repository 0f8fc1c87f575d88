// Neighbouring invocations, called lanes, share the work of one row.

// A power of two, up to 64.
OPTION(0, LANES);
const int SUM = 0, PRODUCT = 1, MAX = 2, MIN = 3, ARGMAX = 4, ARGMIN = 5;

shared vec2 partials[LARGEST_GROUP];

int lane_index() { return int(gl_LocalInvocationID.x) & (LANES - 1); }
uint row_index() { return item_index() / LANES; }

// Each of these is a number and, for ARGMAX and ARGMIN, where it was found.
vec2 identity(int how) {
  return vec2(how <= PRODUCT ? float(how) : how == MAX || how == ARGMAX ? -INF : INF, INF);
}

vec2 combine(int how, vec2 a, vec2 b) {
  if (how <= PRODUCT) return vec2(how == SUM ? a.x + b.x : a.x * b.x, 0);
  if (how <= MIN) return vec2(how == MAX ? larger(a.x, b.x) : smaller(a.x, b.x), 0);
  if (is_nan(a.x) != is_nan(b.x)) return is_nan(a.x) ? a : b;
  if (is_nan(a.x) || a.x == b.x) return a.y < b.y ? a : b;
  return (a.x > b.x) == (how == ARGMAX) ? a : b;
}

// Every invocation of the workgroup must call it, also those that have no row.
vec2 across_lanes(int how, vec2 value) {
  if (LANES == 1) return value;
  int self = int(gl_LocalInvocationID.x), lane = lane_index();
  partials[self] = value;
  barrier();
  for (int reach = LANES / 2; reach > 0; reach /= 2) {
    if (lane < reach) partials[self] = combine(how, partials[self], partials[self + reach]);
    barrier();
  }
  value = partials[self - lane];
  barrier();
  return value;
}
