// Elementwise functions of one tensor.
#include <cmath>

#include "kernels/support/elementwise.hpp"

namespace depute {
namespace {

#define DEPUTE_STD(name) [](auto x) { return std::name(x); }
constexpr auto kAcos = DEPUTE_STD(acos);
constexpr auto kAcosh = DEPUTE_STD(acosh);
constexpr auto kAsin = DEPUTE_STD(asin);
constexpr auto kAsinh = DEPUTE_STD(asinh);
constexpr auto kAtan = DEPUTE_STD(atan);
constexpr auto kAtanh = DEPUTE_STD(atanh);
constexpr auto kCos = DEPUTE_STD(cos);
constexpr auto kCosh = DEPUTE_STD(cosh);
constexpr auto kErfc = DEPUTE_STD(erfc);
constexpr auto kExp2 = DEPUTE_STD(exp2);
constexpr auto kLog = DEPUTE_STD(log);
constexpr auto kLog10 = DEPUTE_STD(log10);
constexpr auto kLog2 = DEPUTE_STD(log2);
constexpr auto kSin = DEPUTE_STD(sin);
constexpr auto kSinh = DEPUTE_STD(sinh);
constexpr auto kSqrt = DEPUTE_STD(sqrt);
constexpr auto kTan = DEPUTE_STD(tan);
constexpr auto kCeil = DEPUTE_STD(ceil);
constexpr auto kFloor = DEPUTE_STD(floor);
constexpr auto kRound = DEPUTE_STD(rint);
constexpr auto kTrunc = DEPUTE_STD(trunc);
#undef DEPUTE_STD

constexpr auto kSame = [](auto x) { return x; };
constexpr auto kNeg = [](auto x) { return -x; };
constexpr auto kReciprocal = [](auto x) { return decltype(x)(1) / x; };
constexpr auto kRsqrt = [](auto x) { return 1 / std::sqrt(x); };
constexpr auto kSign = [](auto x) { return decltype(x)((x > 0) - (x < 0)); };

constexpr auto kAbs = [](auto x) {
  if constexpr (kIsInteger<decltype(x)>) {
    return x < 0 ? -x : x;
  } else {
    return std::abs(x);
  }
};
constexpr auto kIsNan = [](auto x) { return x != x; };
constexpr auto kIsInf = [](auto x) { return std::isinf(std::real(x)) || std::isinf(std::imag(x)); };
constexpr auto kSignbit = [](auto x) { return std::signbit(x); };

// For ops that compute in the input's dtype but may return another, such as isnan.
template <const auto& op, Domain domain>
Status inspect(Context& ctx, const Tensor& in, Tensor& out) {
  return map_as<domain>(ctx, in.type(), out, op, in);
}

template <const auto& op>
Status to_whole(Context& ctx, const Tensor& in, Tensor& out) {
  if (is_integral(out.type())) return map<kIntegers>(ctx, out, kSame, in);
  return map<kFloats>(ctx, out, op, in);
}

Status round_decimals(Context& ctx, const Tensor& in, int64_t decimals, Tensor& out) {
  if (decimals == 0) return to_whole<kRound>(ctx, in, out);
  const double power = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const auto op = [=](auto x) {
    const decltype(x) scale = power;
    return decimals < 0 ? std::rint(x / scale) * scale : std::rint(x * scale) / scale;
  };
  return map<kFloats>(ctx, out, op, in);
}

Status logit(Context& ctx, const Tensor& in, std::optional<double> eps, Tensor& out) {
  const double margin = eps.value_or(-1);
  const auto op = [=](auto x) {
    const decltype(x) low = margin, high = 1 - low;
    if (margin >= 0) x = x < low ? low : x > high ? high : x;
    return std::log(x / (1 - x));
  };
  return map<kFloats>(ctx, out, op, in);
}

Status frexp(Context& ctx, const Tensor& in, Tensor& mantissa, Tensor& exponent) {
  const auto exponent_of = [](auto x) {
    int power = 0;
    std::frexp(x, &power);
    return int64_t{power};
  };
  const auto mantissa_of = [](auto x) {
    int power;
    return std::frexp(x, &power);
  };
  DEPUTE_TRY(map_as<kFloats>(ctx, in.type(), exponent, exponent_of, in));
  return map<kFloats>(ctx, mantissa, mantissa_of, in);
}

constexpr Kernel kKernels[] = {
    unary_kernel<kAcos, kFloats>("aten::acos.out"),
    unary_kernel<kAcosh, kFloats>("aten::acosh.out"),
    unary_kernel<kAsin, kFloats>("aten::asin.out"),
    unary_kernel<kAsinh, kFloats>("aten::asinh.out"),
    unary_kernel<kAtan, kFloats>("aten::atan.out"),
    unary_kernel<kAtanh, kFloats>("aten::atanh.out"),
    unary_kernel<kCos, kInexact>("aten::cos.out"),
    unary_kernel<kCosh, kFloats>("aten::cosh.out"),
    unary_kernel<kErfc, kFloats>("aten::erfc.out"),
    unary_kernel<kExp2, kFloats>("aten::exp2.out"),
    unary_kernel<kLog, kInexact>("aten::log.out"),
    unary_kernel<kLog10, kFloats>("aten::log10.out"),
    unary_kernel<kLog2, kFloats>("aten::log2.out"),
    unary_kernel<kNeg, kNumbers>("aten::neg.out"),
    unary_kernel<kNeg, kNumbers>("aten::_neg_view_copy.out"),
    unary_kernel<kReciprocal, kInexact>("aten::reciprocal.out"),
    unary_kernel<kRsqrt, kFloats>("aten::rsqrt.out"),
    unary_kernel<kSign, kReals>("aten::sign.out"),
    unary_kernel<kSin, kInexact>("aten::sin.out"),
    unary_kernel<kSinh, kFloats>("aten::sinh.out"),
    unary_kernel<kSqrt, kInexact>("aten::sqrt.out"),
    unary_kernel<kTan, kFloats>("aten::tan.out"),
    kernel<inspect<kAbs, kNumbers>>("aten::abs.out", kInPlace | kComplex),
    kernel<inspect<kIsInf, kNumbers>>("aten::isinf.out", kComplex),
    kernel<inspect<kIsNan, kNumbers>>("aten::isnan.out", kComplex),
    kernel<inspect<kSignbit, kReals>>("aten::signbit.out"),
    kernel<to_whole<kCeil>>("aten::ceil.out", kInPlace),
    kernel<to_whole<kFloor>>("aten::floor.out", kInPlace),
    kernel<to_whole<kRound>>("aten::round.out", kInPlace),
    kernel<to_whole<kTrunc>>("aten::trunc.out", kInPlace),
    kernel<round_decimals>("aten::round.decimals_out", kInPlace),
    kernel<logit>("aten::logit.out", kInPlace),
    kernel<frexp>("aten::frexp.Tensor_out"),
};

}  // namespace

Span<const Kernel> unary_kernels() { return kKernels; }

}  // namespace depute
