// Ops on scalars, such as symbolic sizes, and the primitives for assertions, views and loops.
#include <cmath>
#include <functional>

#include "kernels/support/dtype.hpp"

namespace depute {
namespace {

Status put(Value& out, Scalar result) {
  out = value_of(result);
  return {};
}

Status sym_size(Context& ctx, const Tensor& in, int64_t dim, Value& out) {
  DEPUTE_CHECK(ctx, dim >= -in.rank && dim < in.rank, "there is no dim ", dim, " in ", in.shape());
  return put(out, Scalar::of_int(in.size(dim)));
}

Status sym_numel(Context&, const Tensor& in, Value& out) {
  return put(out, Scalar::of_int(in.numel()));
}

Status item(Context& ctx, const Tensor& in, Value& out) {
  DEPUTE_CHECK(ctx, in.numel() == 1, "a tensor of sizes ", in.shape(), " is not one number");
  if (is_floating(in.type())) {
    double real;
    convert(in.data, in.type(), &real, DType::kFloat64, 1);
    return put(out, Scalar::of_real(real));
  }
  int64_t integer;
  convert(in.data, in.type(), &integer, DType::kInt64, 1);
  return put(out, in.type() == DType::kBool ? Scalar::of_bool(integer) : Scalar::of_int(integer));
}

template <class Op>
Status arithmetic(Context&, Scalar a, Scalar b, Value& out) {
  if (a.is_real() || b.is_real()) return put(out, Scalar::of_real(Op()(a.real, b.real)));
  return put(out, Scalar::of_int(Op()(a.integer, b.integer)));
}

template <class Op>
Status compare(Context&, Scalar a, Scalar b, Value& out) {
  const bool real = a.is_real() || b.is_real();
  return put(out, Scalar::of_bool(real ? Op()(a.real, b.real) : Op()(a.integer, b.integer)));
}

template <class Op>
Status bitwise(Context& ctx, Scalar a, Scalar b, Value& out) {
  DEPUTE_CHECK(ctx, !a.is_real() && !b.is_real(), "got ", a, " and ", b, ", not two integers");
  const int64_t bits = Op()(a.integer, b.integer);
  const bool logical = a.kind == DEPUTE_BOOLEAN && b.kind == DEPUTE_BOOLEAN;
  return put(out, logical ? Scalar::of_bool(bits) : Scalar::of_int(bits));
}

template <bool kLarger>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return kLarger ? std::max(a, b) : std::min(a, b);
  }
};

// Python's // and %, which round down.
template <bool kRemainder>
Status divide(Context& ctx, Scalar a, Scalar b, Value& out) {
  DEPUTE_CHECK(ctx, b.real != 0, "cannot divide ", a, " by zero");
  if (a.is_real() || b.is_real()) {
    double rest = std::fmod(a.real, b.real);
    if (rest != 0 && (rest < 0) != (b.real < 0)) rest += b.real;
    return put(out, Scalar::of_real(kRemainder ? rest : std::round((a.real - rest) / b.real)));
  }
  int64_t quotient = b.integer == -1 ? -a.integer : a.integer / b.integer;
  if (quotient * b.integer != a.integer && (a.integer < 0) != (b.integer < 0)) --quotient;
  return put(out, Scalar::of_int(kRemainder ? a.integer - quotient * b.integer : quotient));
}

Status true_divide(Context& ctx, double a, double b, Value& out) {
  DEPUTE_CHECK(ctx, b != 0, "cannot divide ", a, " by zero");
  return put(out, Scalar::of_real(a / b));
}

Status power(Context&, Scalar base, Scalar exponent, Value& out) {
  if (base.is_real() || exponent.is_real() || exponent.integer < 0) {
    return put(out, Scalar::of_real(std::pow(base.real, exponent.real)));
  }
  int64_t result = 1;
  for (int64_t rest = exponent.integer; rest; rest >>= 1, base.integer *= base.integer) {
    if (rest & 1) result *= base.integer;
  }
  return put(out, Scalar::of_int(result));
}

Status negate(Context&, Scalar a, Value& out) {
  return put(out, a.is_real() ? Scalar::of_real(-a.real) : Scalar::of_int(-a.integer));
}

Status absolute(Context& ctx, Scalar a, Value& out) {
  return a.real < 0 ? negate(ctx, a, out) : put(out, a);
}

Status square_root(Context& ctx, double a, Value& out) {
  DEPUTE_CHECK(ctx, !(a < 0), a, " has no square root");
  return put(out, Scalar::of_real(std::sqrt(a)));
}

Status to_real(Context&, double a, Value& out) { return put(out, Scalar::of_real(a)); }
Status invert(Context&, bool a, Value& out) { return put(out, Scalar::of_bool(!a)); }
Status choose(Context&, bool first, Scalar a, Scalar b, Value& out) {
  return put(out, first ? a : b);
}

double down(double x) { return std::floor(x); }
double up(double x) { return std::ceil(x); }
double to_even(double x) { return std::nearbyint(x); }
double to_zero(double x) { return std::trunc(x); }

template <double (*round)(double)>
Status to_integer(Context& ctx, Scalar a, Value& out) {
  if (!a.is_real()) return put(out, Scalar::of_int(a.integer));
  DEPUTE_CHECK(ctx, std::fabs(a.real) < 0x1p63, a, " does not fit an integer");
  return put(out, Scalar::of_int(static_cast<int64_t>(round(a.real))));
}

Status assert_number(Context& ctx, double condition, std::string_view message) {
  return condition ? Status{} : ctx.invalid(message);
}

Status assert_tensor(Context& ctx, const Tensor& condition, std::string_view message) {
  Value number;
  DEPUTE_TRY(item(ctx, condition, number));
  return assert_number(ctx, scalar_of(number).real, message);
}

// This op does nothing. Export adds it to a method that ExecuTorch's runtime would run wrongly:
// that runtime has no kernel for the op, so it refuses the method.
Status needs_depute(Context&) { return {}; }

Status view(Context& ctx, const Tensor& in, Ints sizes, Tensor& out) {
  const Ints asked = sizes;
  int64_t known = 1, *unknown = nullptr;
  bool valid = in.dtype == out.dtype;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == -1 && !unknown) {
      unknown = &sizes[dim];
    } else {
      valid &= sizes[dim] >= 0 && !__builtin_mul_overflow(known, sizes[dim], &known);
    }
  }
  if (unknown && valid && known) known *= * unknown = in.numel() / known;
  DEPUTE_CHECK(ctx, valid && known == in.numel(), "cannot view ", in.type(), in.shape(), " as ",
               out.type(), Sizes(asked));
  const size_t size = in.nbytes(), writable = in.capacity ? size : 0;
  out.capacity = size;
  const Status status = ctx.resize(out, sizes);
  if (status.ok()) out.data = in.data;
  out.capacity = status.ok() ? writable : 0;
  return status;
}

// Stores one loop iteration's result `item` as row `index` of `rows`, which grows to hold it.
Status append_row(Context& ctx, Tensor& rows, const Tensor& item, int64_t index) {
  DEPUTE_CHECK(ctx, index >= 0 && index < INT32_MAX && rows.dtype == item.dtype, "cannot put ",
               item.type(), " in row ", index, " of ", rows.type());
  Ints sizes{rows.dynamic || rows.rank == 0 ? index + 1 : std::max(index + 1, rows.size(0))};
  for (int64_t size : item.shape()) sizes.push_back(size);
  DEPUTE_TRY(ctx.resize(rows, sizes));
  std::memmove(rows.as<char>() + index * item.nbytes(), item.data, item.nbytes());
  return {};
}

constexpr Kernel kKernels[] = {
    kernel<sym_size>("aten::sym_size.int", kComplex),
    kernel<sym_numel>("aten::sym_numel", kComplex),
    kernel<item>("aten::_local_scalar_dense"),
    kernel<assert_number>("aten::_assert_scalar"),
    kernel<assert_tensor>("aten::_assert_async.msg"),
    kernel<arithmetic<std::plus<>>>("executorch_prim::add.Scalar"),
    kernel<arithmetic<std::minus<>>>("executorch_prim::sub.Scalar"),
    kernel<arithmetic<std::multiplies<>>>("executorch_prim::mul.Scalar"),
    kernel<arithmetic<Extreme<true>>>("executorch_prim::sym_max.Scalar"),
    kernel<arithmetic<Extreme<false>>>("executorch_prim::sym_min.Scalar"),
    kernel<divide<false>>("executorch_prim::floordiv.Scalar"),
    kernel<divide<false>>("executorch_prim::floordiv.int"),
    kernel<divide<true>>("executorch_prim::mod.Scalar"),
    kernel<divide<true>>("executorch_prim::mod.int"),
    kernel<true_divide>("executorch_prim::truediv.Scalar"),
    kernel<compare<std::equal_to<>>>("executorch_prim::eq.Scalar"),
    kernel<compare<std::greater<>>>("executorch_prim::gt.Scalar"),
    kernel<compare<std::less<>>>("executorch_prim::lt.Scalar"),
    kernel<compare<std::greater_equal<>>>("executorch_prim::ge.Scalar"),
    kernel<compare<std::less_equal<>>>("executorch_prim::le.Scalar"),
    kernel<negate>("executorch_prim::neg.Scalar"),
    kernel<invert>("executorch_prim::sym_not.Scalar"),
    kernel<choose>("executorch_prim::sym_ite.Scalar"),
    kernel<to_real>("executorch_prim::sym_float.Scalar"),
    kernel<to_integer<to_zero>>("executorch_prim::sym_int.Scalar"),
    kernel<to_integer<to_zero>>("executorch_prim::trunc.Scalar"),
    kernel<to_integer<up>>("executorch_prim::ceil.Scalar"),
    kernel<to_integer<to_even>>("executorch_prim::round.Scalar"),
    kernel<view>("executorch_prim::et_view.default", kComplex | kView),
    kernel<append_row>("executorch_prim::et_copy_index.tensor", kComplex),
    kernel<to_integer<down>>("depute::floor.Scalar"),
    kernel<compare<std::not_equal_to<>>>("depute::ne.Scalar"),
    kernel<bitwise<std::bit_and<>>>("depute::and.Scalar"),
    kernel<bitwise<std::bit_or<>>>("depute::or.Scalar"),
    kernel<power>("depute::pow.Scalar"),
    kernel<absolute>("depute::abs.Scalar"),
    kernel<square_root>("depute::sqrt.Scalar"),
    kernel<needs_depute>("depute::needs_depute"),
};

}  // namespace

Span<const Kernel> numbers_kernels() { return kKernels; }

}  // namespace depute
