// Math functions that handle NaN, infinities and their whole domain, which GLSL leaves undefined,
// and 64-bit integer arithmetic on uvec2(low word, high word).

// These test the bits, since a shader compiler may assume that no float is NaN.
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }
bool is_finite(float x) { return (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u; }
bool is_negative(float x) { return floatBitsToInt(x) < 0; }
bool ordered(float x, float y) { return !is_nan(x) && !is_nan(y); }

float copy_sign(float x, float of) {
  return uintBitsToFloat((floatBitsToUint(x) & 0x7fffffffu) | (floatBitsToUint(of) & 0x80000000u));
}

float maximum(float x, float y) { return ordered(x, y) ? max(x, y) : NAN; }
float minimum(float x, float y) { return ordered(x, y) ? min(x, y) : NAN; }
float safe_sqrt(float x) {
  return is_nan(x) || x < 0 ? NAN : x == 0 || !is_finite(x) ? x : sqrt(x);
}
float safe_exp(float x) { return is_nan(x) ? x : x > 88.72284 ? INF : x < -104 ? 0 : exp(x); }

float safe_log(float x) {
  return is_nan(x) || x < 0 ? NAN : x == 0 ? -INF : is_finite(x) ? log(x) : x;
}

float exp_minus_1(float x) {
  float series = x + x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x / 720))));
  return abs(x) < 0.25 ? series : safe_exp(x) - 1;
}

float log_1_plus(float x) {
  float s = x / (2 + x), t = s * s;
  return abs(x) < 0.25 ? 2 * s * (1 + t * (1.0 / 3 + t * (0.2 + t / 7))) : safe_log(1 + x);
}

float hyperbolic_tangent(float x) {
  float e = exp_minus_1(2 * minimum(abs(x), 20));
  return copy_sign(e / (e + 2), x);
}

// Returns x / pi modulo 2, in fixed point with 31 fraction bits, for a finite |x| of at least 1.
// This is Payne and Hanek's reduction: it multiplies only by the bits of 1 / pi that matter.
uint half_periods_of(float x) {
  const uint INVERSE_PI[7] = uint[](0u, 0x517cc1b7u, 0x27220a94u, 0xfe13abe8u,
                                    0xfa9a6ee0u, 0x6db14accu, 0x9e21c820u);
  uint bits = floatBitsToUint(x), mantissa = (bits & 0x7fffffu) | 0x800000u;
  uint first = (bits >> 23 & 0xffu) - 119, word = first / 32, shift = first % 32;
  uvec3 words = uvec3(INVERSE_PI[word], INVERSE_PI[word + 1], INVERSE_PI[word + 2]);
  uvec2 window = words.xy << shift | words.yz >> 1 >> (31 - shift);
  uint high, low;
  umulExtended(mantissa, window.y, high, low);
  high += mantissa * window.x;
  return is_negative(x) ? -high : high;
}

// Returns sin(x + shift * pi). GLSL's sin is accurate only to 11 bits, and only from -pi to pi.
float sine(float x, float shift) {
  float half_periods = roundEven(x * 0.318309886 + shift), k = half_periods - shift;
  precise float r = x - k * 3.125 - k * 0.0166015625 - k * -8.881092072e-6 - k * -2.781813535e-8;
  // For a large k, the products above are not exact.
  if (abs(x) > 1e5 && is_finite(x)) {
    uint turns = half_periods_of(x) + uint(shift * 2147483648.0);
    half_periods = float((turns + 0x40000000u) >> 31);
    r = float(int(turns << 1)) * (3.141592654 / 4294967296.0);
  }
  float t = r * r;
  r *= 1 - t / 6 * (1 - t / 20 * (1 - t / 42 * (1 - t / 72 * (1 - t / 110))));
  return !is_finite(x) ? NAN : fract(half_periods * 0.5) == 0 ? r : -r;
}

// Uses formula 7.1.26 of Abramowitz and Stegun. Near 0 that loses relative precision, so a Taylor
// series is used there.
float error_function(float x) {
  float s = x * x, t = 1 / (1 + 0.3275911 * abs(x));
  float tail = 0.254829592 +
               t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  float series = 1.128379167 * x * (1 - s * (1.0 / 3 - s * (0.1 - s / 42)));
  return abs(x) < 0.25 ? series : copy_sign(1 - t * tail * safe_exp(-s), x);
}

float arctan2(float y, float x) {
  float low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
  float a = atan(high == 0 ? 0 : low == high ? 1 : low / high);
  if (abs(y) > abs(x)) a = 1.570796327 - a;
  return ordered(x, y) ? copy_sign(is_negative(x) ? 3.141592654 - a : a, y) : NAN;
}

float power(float x, float y) {
  if ((!is_nan(y) && y == 0) || floatBitsToUint(x) == 0x3f800000u) return 1;
  if (!ordered(x, y) || (x < 0 && is_finite(x) && floor(y) != y)) return NAN;
  float size = abs(x) == 1 ? 1 : safe_exp(y * safe_log(abs(x)));
  // Repeated squaring is exact wherever the result fits, so 10 ** 3 does not truncate to 999.
  if (abs(y) <= 128 && floor(y) == y && x != 0 && is_finite(x)) {
    float product = 1, square = abs(x);
    for (uint bits = uint(abs(y)); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) product *= square;
    }
    if (is_finite(product) && product > 1e-37 && product < 1.8e38) {
      size = y < 0 ? 1 / product : product;
    }
  }
  return is_finite(y) && fract(y * 0.5) == 0.5 ? copy_sign(size, x) : size;
}

uvec2 add64(uvec2 a, uvec2 b) { return a + b + uvec2(0, a.x + b.x < a.x); }
uvec2 negate64(uvec2 a) { return add64(~a, uvec2(1, 0)); }
bool less64(uvec2 a, uvec2 b) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }

uvec2 multiply64(uvec2 a, uvec2 b) {
  uint high, low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}

float real_of(uvec2 a) {
  return a == from_int(int(a.x)) ? float(int(a.x)) : float(int(a.y)) * 4294967296.0 + float(a.x);
}

uvec2 integer_of(float x) {
  precise float high = floor(abs(x) * (1.0 / 4294967296.0)), low = abs(x) - high * 4294967296.0;
  return x < 0 ? negate64(uvec2(low, high)) : uvec2(low, high);
}
