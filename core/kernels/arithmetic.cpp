// Elementwise arithmetic on two operands.
#include <atomic>
#include <cmath>

#include "kernels/support/elementwise.hpp"

namespace depute {
namespace {

Status add_scaled(Context& ctx, Operand a, Operand b, Scalar alpha, Tensor& out) {
  if (alpha.real == 1) return map<kNumbers>(ctx, out, [](auto x, auto y) { return x + y; }, a, b);
  if (alpha.real == -1) return map<kNumbers>(ctx, out, [](auto x, auto y) { return x - y; }, a, b);
  DEPUTE_CHECK(ctx, !alpha.is_real() || !is_integral(out.type()), "alpha is ", alpha,
               ", but must be an integer for ", out.type());
  return map<kNumbers>(ctx, out, [=](auto x, auto y) { return x + like(y, alpha) * y; }, a, b);
}

Scalar negated(Scalar x) {
  return x.is_real() ? Scalar::of_real(-x.real) : Scalar::of_int(-x.integer);
}

template <class Other>
Status add(Context& ctx, In a, Other b, Scalar alpha, Tensor& out) {
  return add_scaled(ctx, a, b, alpha, out);
}
template <class Other>
Status sub(Context& ctx, In a, Other b, Scalar alpha, Tensor& out) {
  return add_scaled(ctx, a, b, negated(alpha), out);
}
template <class Other>
Status rsub(Context& ctx, In a, Other b, Scalar alpha, Tensor& out) {
  return add_scaled(ctx, b, a, negated(alpha), out);
}

// Like PyTorch, this avoids std::complex's operator*, which calls a library function to handle
// infinities.
constexpr auto kMul = [](auto x, auto y) {
  if constexpr (kIsComplex<decltype(x)>) {
    return Complex(x.real() * y.real() - x.imag() * y.imag(),
                   x.real() * y.imag() + x.imag() * y.real());
  } else {
    return x * y;
  }
};
constexpr auto kDiv = [](auto x, auto y) { return x / y; };

template <const auto& op, Domain domain, class Other>
Status scale(Context& ctx, In a, Other b, Tensor& out) {
  return map<domain>(ctx, out, op, Operand(a), Operand(b).unrounded());
}

// The next four ops never see an integer divisor of 0, which `divide` catches first. A divisor of
// -1 is a special case, because INT64_MIN / -1 would trap.
constexpr auto kFmod = [](auto x, auto y) {
  if constexpr (kIsInteger<decltype(x)>) {
    return y == -1 ? 0 : x % y;
  } else {
    // With a quotient this small, the same result is exact in double, and several times faster.
    const double quotient = double{x} / y;
    if (sizeof(x) == sizeof(float) && std::abs(quotient) < 0x1p24 && std::isfinite(y)) {
      return std::copysign(decltype(x)(x - static_cast<int32_t>(quotient) * double{y}), x);
    }
    return std::fmod(x, y);
  }
};
constexpr auto kRemainder = [](auto x, auto y) {
  const auto rest = kFmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
};
constexpr auto kTruncDiv = [](auto x, auto y) {
  if constexpr (kIsInteger<decltype(x)>) {
    return y == -1 ? -x : x / y;
  } else {
    return std::trunc(x / y);
  }
};
constexpr auto kFloorDiv = [](auto x, auto y) {
  using T = decltype(x);
  const T rest = kFmod(x, y);
  const T borrow = rest != 0 && (rest < 0) != (y < 0);
  if constexpr (kIsInteger<T>) {
    return kTruncDiv(x, y) - borrow;
  } else {
    // This is Python's algorithm. floor(x / y) is one too high if x / y rounds up to an integer.
    if (y == 0) return x / y;
    const T quotient = (x - rest) / y - borrow, whole = std::floor(quotient);
    if (quotient == 0) return std::copysign(T(0), x / y);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
  }
};

template <const auto& op>
Status divide(Context& ctx, Operand a, Operand b, Tensor& out) {
  std::atomic<bool> by_zero{false};
  const auto guarded = [&by_zero](auto x, auto y) -> decltype(x) {
    if (!kIsInteger<decltype(x)> || y != 0) return op(x, y);
    by_zero.store(true, std::memory_order_relaxed);
    return 0;
  };
  DEPUTE_TRY(map<kReals>(ctx, out, guarded, a, b));
  DEPUTE_CHECK(ctx, !by_zero.load(), "integer division by zero");
  return {};
}

template <const auto& op, class Other>
Status modulo(Context& ctx, In a, Other b, Tensor& out) {
  return divide<op>(ctx, a, b, out);
}

template <const auto& op, class Other>
Status whole_quotient(Context& ctx, In a, Other b, Tensor& out) {
  return divide<op>(ctx, a, is_integral(out.type()) ? Operand(b) : Operand(b).unrounded(), out);
}

template <class Other>
Status div_mode(Context& ctx, In a, Other b, std::optional<std::string_view> mode, Tensor& out) {
  if (!mode) return scale<kDiv, kInexact, Other>(ctx, a, b, out);
  if (*mode == "floor") return whole_quotient<kFloorDiv, Other>(ctx, a, b, out);
  DEPUTE_CHECK(ctx, *mode == "trunc", "the rounding mode is ", *mode, ", not floor or trunc");
  return whole_quotient<kTruncDiv, Other>(ctx, a, b, out);
}

constexpr auto kPow = [](auto base, auto exponent) {
  if constexpr (kIsInteger<decltype(base)>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    int64_t result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
      if (exponent & 1) result *= base;
    }
    return result;
  } else {
    using T = decltype(base);
    return exponent == T(0) ? T(1) : std::pow(base, exponent);
  }
};

Status pow_scalar(Context& ctx, In in, Scalar exponent, Tensor& out) {
  const double power = exponent.real;
  if (power == 2) return map<kNumbers>(ctx, out, [](auto x) { return kMul(x, x); }, in);
  if (power == 3) return map<kNumbers>(ctx, out, [](auto x) { return kMul(kMul(x, x), x); }, in);
  if (is_floating(out.type())) {
    if (power == 0.5) return map<kFloats>(ctx, out, [](auto x) { return std::sqrt(x); }, in);
    if (power == -0.5) return map<kFloats>(ctx, out, [](auto x) { return 1 / std::sqrt(x); }, in);
    if (power == -1) return map<kFloats>(ctx, out, [](auto x) { return 1 / x; }, in);
    if (power == -2) return map<kFloats>(ctx, out, [](auto x) { return 1 / (x * x); }, in);
  }
  DEPUTE_CHECK(ctx, power >= 0 || !is_integral(out.type()), "cannot raise ", out.type(),
               " to the negative power ", exponent);
  return map<kNumbers>(ctx, out, kPow, in, exponent);
}

constexpr auto kAtan2 = [](auto y, auto x) { return std::atan2(y, x); };
constexpr auto kCopysign = [](auto x, auto y) { return std::copysign(x, y); };
constexpr auto kHypot = [](auto x, auto y) { return std::hypot(x, y); };
constexpr auto kGcd = [](int64_t x, int64_t y) {
  while (y != 0) x = std::exchange(y, kFmod(x, y));
  return x < 0 ? -x : x;
};

// For a 16-bit dtype, adds or subtracts 1 in the bit pattern, which is ordered like the magnitude.
Status nextafter(Context& ctx, In from, In toward, Tensor& out) {
  const DType type = out.type();
  const auto next_16_bit = [type](float x, float y) {
    if (x != x || y != y) return x + y;
    if (x == y) return y;
    uint16_t bits;
    convert(&x, DType::kFloat32, &bits, type, 1);
    bits = x == 0 ? (y < 0 ? 0x8001 : 1) : (x < y) == (x > 0) ? bits + 1 : bits - 1;
    convert(&bits, type, &x, DType::kFloat32, 1);
    return x;
  };
  if (element_size(type) == 2) return map<kFloats>(ctx, out, next_16_bit, from, toward);
  return map<kFloats>(ctx, out, [](auto x, auto y) { return std::nextafter(x, y); }, from, toward);
}

constexpr Kernel kKernels[] = {
    kernel<add<In>>("aten::add.out", kInPlace | kComplex),
    kernel<add<Scalar>>("aten::add.Scalar_out", kInPlace | kComplex),
    kernel<sub<In>>("aten::sub.out", kInPlace | kComplex),
    kernel<sub<Scalar>>("aten::sub.Scalar_out", kInPlace | kComplex),
    kernel<rsub<In>>("aten::rsub.Tensor_out", kInPlace | kComplex),
    kernel<rsub<Scalar>>("aten::rsub.Scalar_out", kInPlace | kComplex),
    kernel<scale<kMul, kNumbers, In>>("aten::mul.out", kInPlace | kComplex),
    kernel<scale<kMul, kNumbers, Scalar>>("aten::mul.Scalar_out", kInPlace | kComplex),
    kernel<scale<kDiv, kInexact, In>>("aten::div.out", kInPlace | kComplex),
    kernel<scale<kDiv, kInexact, Scalar>>("aten::div.Scalar_out", kInPlace | kComplex),
    kernel<div_mode<In>>("aten::div.out_mode", kInPlace | kComplex),
    kernel<div_mode<Scalar>>("aten::div.Scalar_mode_out", kInPlace | kComplex),
    kernel<whole_quotient<kFloorDiv, In>>("aten::floor_divide.out", kInPlace),
    kernel<whole_quotient<kFloorDiv, Scalar>>("aten::floor_divide.Scalar_out", kInPlace),
    kernel<modulo<kFmod, In>>("aten::fmod.Tensor_out", kInPlace),
    kernel<modulo<kFmod, Scalar>>("aten::fmod.Scalar_out", kInPlace),
    kernel<modulo<kRemainder, In>>("aten::remainder.Tensor_out", kInPlace),
    kernel<modulo<kRemainder, Scalar>>("aten::remainder.Scalar_out", kInPlace),
    kernel<pow_scalar>("aten::pow.Tensor_Scalar_out", kInPlace | kComplex),
    binary_kernel<kPow, kNumbers>("aten::pow.Tensor_Tensor_out"),
    kernel<pointwise<kPow, kNumbers, Scalar, In>>("aten::pow.Scalar_out", kComplex),
    binary_kernel<kAtan2, kFloats>("aten::atan2.out"),
    binary_kernel<kCopysign, kFloats>("aten::copysign.out"),
    binary_kernel<kCopysign, kFloats, Scalar>("aten::copysign.Scalar_out"),
    binary_kernel<kHypot, kFloats>("aten::hypot.out"),
    binary_kernel<kGcd, kIntegers>("aten::gcd.out"),
    kernel<nextafter>("aten::nextafter.out", kInPlace),
};

}  // namespace

Span<const Kernel> arithmetic_kernels() { return kKernels; }

}  // namespace depute
