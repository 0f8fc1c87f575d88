// Special functions (the gamma family, erfinv and the Bessel function i0), computed in double.
#include <cmath>

#include "kernels/support/elementwise.hpp"

namespace depute {
namespace {

constexpr double kEpsilon = 1e-16;

// B(2), B(4), ...: the Bernoulli numbers of the asymptotic series.
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6};

double log_gamma(double x) {
#ifdef __linux__
  // On Linux, std::lgamma writes the sign to a global, which is a data race between threads.
  int sign;
  return lgamma_r(x, &sign);
#else
  return std::lgamma(x);
#endif
}

double digamma(double x) {
  if (x == 0) return std::copysign(INFINITY, -x);
  if (x < 0) {
    const double fraction = x - std::trunc(x);
    return fraction == 0 ? NAN : digamma(1 - x) - kPi / std::tan(kPi * fraction);
  }
  double total = 0, power = 1;
  for (; x < 12; ++x) total -= 1 / x;
  for (int k = 0; k < 7; ++k) total -= kBernoulli[k] / (2 * k + 2) * (power /= x * x);
  return total + std::log(x) - 0.5 / x;
}

// The Hurwitz zeta function, for an integer s of at least 2, by the Euler-Maclaurin formula.
double zeta(double s, double q) {
  if (q <= 0 && q == std::floor(q)) return INFINITY;
  // For q < 0, the terms with a negative base are a finite sum: the difference of two zeta values.
  if (q < 0) {
    const double fraction = q - std::floor(q);
    return zeta(s, fraction) + std::pow(-1, s) * (zeta(s, 1 - fraction) - zeta(s, 1 - q));
  }
  double total = 0;
  for (int i = 0; i < 24; ++i, ++q) total += std::pow(q, -s);
  double term = std::pow(q, -s);
  total += term * (q / (s - 1) + 0.5);
  term *= s / (2 * q);
  for (int k = 1; k <= 7; ++k) {
    total += kBernoulli[k - 1] * term;
    term *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
  }
  return total;
}

double erfinv(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
  // Start from Winitzki's approximation, and refine it with Halley's method.
  const double log = std::log1p(-y * y), middle = 2 / (kPi * 0.147) + log / 2;
  double x = std::sqrt(std::max(std::sqrt(middle * middle - log / 0.147) - middle, 0.0));
  for (int i = 0; i < 3; ++i) {
    const double error = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    x -= error / (2 / std::sqrt(kPi) * std::exp(-x * x) + x * error);
  }
  return std::copysign(x, y);
}

double i0(double x) {
  x = std::abs(x);
  const bool small = x < 25;
  double total = 1, term = 1;
  for (int k = 1; term > kEpsilon * total; ++k) {
    term *= small ? x * x / (4 * k * k) : (2 * k - 1) * (2 * k - 1) / (8 * k * x);
    total += term;
  }
  return small ? total : std::exp(x) / std::sqrt(2 * kPi * x) * total;
}

// The regularized incomplete gamma function: a series for x < a + 1, and otherwise a continued
// fraction. Both converge in about sqrt(a) iterations.
double incomplete_gamma(double a, double x, bool upper) {
  if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (a == x && std::isinf(a))) return NAN;
  if (a == 0 || std::isinf(x)) return !upper;
  if (x == 0 || std::isinf(a)) return upper;
  if (a > 1e8) {
    // For so large an `a`, the Wilson-Hilferty normal approximation is accurate to 1e-10.
    const double z = (std::cbrt(x / a) - 1 + 1 / (9 * a)) * std::sqrt(4.5 * a);
    return std::erfc(upper ? z : -z) / 2;
  }
  constexpr int kMostSteps = 200000;
  const double factor = std::exp(a * std::log(x) - x - log_gamma(a));
  if (x < a + 1) {
    double term = 1 / a, total = term;
    for (int k = 1; k < kMostSteps && term > kEpsilon * total; ++k) total += term *= x / (a + k);
    return upper ? 1 - factor * total : factor * total;
  }
  double b = x + 1 - a, c = INFINITY, d = 1 / b, total = d;
  for (int k = 1; k < kMostSteps; ++k) {
    const double numerator = k * (a - k);
    b += 2;
    d = 1 / (b + numerator * d);
    c = b + numerator / c;
    total *= c * d;
    if (!(std::abs(c * d - 1) > 4 * kEpsilon)) break;
  }
  return upper ? factor * total : 1 - factor * total;
}

template <double (*function)(double)>
Status in_double(Context& ctx, const Tensor& in, Tensor& out) {
  return map<kFloats>(ctx, out, [](double x) { return function(x); }, in);
}

Status polygamma(Context& ctx, int64_t order, const Tensor& in, Tensor& out) {
  DEPUTE_CHECK(ctx, order >= 0, "the order is ", order, ", but must not be negative");
  if (order == 0) return in_double<digamma>(ctx, in, out);
  const double factor = (order % 2 ? 1 : -1) * std::tgamma(order + 1.0);
  return map<kFloats>(ctx, out, [=](double x) { return factor * zeta(order + 1.0, x); }, in);
}

template <bool upper>
Status igamma(Context& ctx, const Tensor& a, const Tensor& x, Tensor& out) {
  return map<kFloats>(
      ctx, out, [](double p, double q) { return incomplete_gamma(p, q, upper); }, a, x);
}

constexpr Kernel kKernels[] = {
    kernel<in_double<digamma>>("aten::digamma.out", kInPlace),
    kernel<in_double<erfinv>>("aten::erfinv.out", kInPlace),
    kernel<in_double<i0>>("aten::i0.out", kInPlace),
    kernel<in_double<log_gamma>>("aten::lgamma.out", kInPlace),
    kernel<polygamma>("aten::polygamma.out"),
    kernel<igamma<false>>("aten::igamma.out", kInPlace),
    kernel<igamma<true>>("aten::igammac.out", kInPlace),
};

}  // namespace

Span<const Kernel> special_kernels() { return kKernels; }

}  // namespace depute
