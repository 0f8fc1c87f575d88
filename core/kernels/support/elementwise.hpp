// Elementwise kernels: `map` applies a scalar lambda to tensors, and handles the broadcasting, the
// dtype conversions and the threads.
//
//   return map<kReals>(ctx, out, [](auto x, auto y) { return x * y; }, a, b);
#pragma once

#include "kernels/support/dims.hpp"
#include "kernels/support/dtype.hpp"

// Vectorizing is safe: an output either aliases an input exactly, or does not overlap it at all.
#if defined(__clang__)
#define DEPUTE_INDEPENDENT_ITERATIONS
#else
#define DEPUTE_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace depute {

// An input tensor or scalar. It is converted to `common_type`, the op's promoted dtype, and then to
// `loop_type`, in which the op computes.
struct Operand {
  Operand(const Tensor& input) : tensor(&input) {}
  Operand(Scalar input) : number(input) {}

  // Makes a one-element operand skip the rounding to the common dtype. PyTorch does the same for
  // the scalar that multiplies a float16 tensor.
  Operand unrounded() const {
    Operand copy = *this;
    copy.rounds = product(shape()) != 1;
    return copy;
  }
  Operand read_as(DType common, DType compute) const {
    Operand copy = *this;
    copy.common_type = rounds ? common : compute;
    copy.loop_type = compute;
    return copy;
  }
  Operand read_as(DType dtype) const { return read_as(dtype, dtype); }

  Sizes shape() const { return tensor ? tensor->shape() : Sizes(); }
  DType type() const {
    return tensor ? tensor->type() : number.is_real() ? DType::kFloat64 : DType::kInt64;
  }
  const void* data() const {
    if (tensor) return tensor->data;
    return number.is_real() ? static_cast<const void*>(&number.real) : &number.integer;
  }

  const Tensor* tensor = nullptr;
  Scalar number;
  bool rounds = true;
  DType common_type{}, loop_type{};
};

// PyTorch's `result_type`. A scalar or a 0-d tensor affects the result only if its category is
// higher than the other operand's (bool < integer < floating < complex).
DType common_type(const Operand& a, const Operand& b);

// An op's inner loop, which runs over dense blocks of operands that are already converted.
struct BlockLoop {
  static constexpr size_t kMaxOperands = 3;
  void (*run)(const void* op, const void* const* in, void* out, int64_t count);
  const void* op;
  DType result_type;
};

// Resizes `out` to the operands' broadcast sizes and fills it.
Status run_blocks(Context& ctx, Tensor& out, BlockLoop loop,
                  std::initializer_list<Operand> operands);

namespace detail {

template <class Op, class Result, class... Types>
struct Blocks {
  template <size_t... I>
  static void apply(const Op op, const void* const* in, Result* out, int64_t count,
                    std::index_sequence<I...>) {
    const void* const from[] = {in[I]...};
    DEPUTE_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < count; ++i) out[i] = op(static_cast<const Types*>(from[I])[i]...);
  }
  static void run(const void* op, const void* const* in, void* out, int64_t count) {
    apply(*static_cast<const Op*>(op), in, static_cast<Result*>(out), count,
          std::index_sequence_for<Types...>());
  }
};

template <class T, class>
using Each = T;

}  // namespace detail

template <class... Types, class Op>
BlockLoop block_loop(const Op& op) {
  static_assert(sizeof...(Types) <= BlockLoop::kMaxOperands);
  using Result = decltype(op(Types{}...));
  return {detail::Blocks<Op, Result, Types...>::run, &op, dtype_of<Result>()};
}

// Casts the operands to `common`, and applies `op` in its compute type.
template <Domain domain, class Op, class... Operands>
Status map_as(Context& ctx, DType common, Tensor& out, const Op& op, const Operands&... operands) {
  BlockLoop loop{};
  DEPUTE_TRY(with_compute_type<domain>(ctx, common, [&](auto zero) {
    loop = block_loop<detail::Each<decltype(zero), Operands>...>(op);
    return Status{};
  }));
  return run_blocks(ctx, out, loop, {Operand(operands).read_as(common, compute_type(common))...});
}

// `map_as`, for the many ops whose common dtype is that of their result.
template <Domain domain, class Op, class... Operands>
Status map(Context& ctx, Tensor& out, const Op& op, const Operands&... operands) {
  return map_as<domain>(ctx, out.type(), out, op, operands...);
}

// The kernel for an op that has no arguments besides its operands.
template <const auto& op, Domain domain, class... Operands>
Status pointwise(Context& ctx, Operands... operands, Tensor& out) {
  return map<domain>(ctx, out, op, operands...);
}

constexpr uint32_t elementwise_traits(Domain domain) {
  return (domain & kComplexes) != 0 ? kInPlace | kComplex : kInPlace;
}

template <const auto& op, Domain domain, class... Operands>
constexpr Kernel pointwise_kernel(const char* name) {
  constexpr Status (*function)(Context&, Operands..., Tensor&) = pointwise<op, domain, Operands...>;
  return kernel<function>(name, elementwise_traits(domain));
}
template <const auto& op, Domain domain>
constexpr Kernel unary_kernel(const char* name) {
  return pointwise_kernel<op, domain, const Tensor&>(name);
}
template <const auto& op, Domain domain, class Other = const Tensor&>
constexpr Kernel binary_kernel(const char* name) {
  return pointwise_kernel<op, domain, const Tensor&, Other>(name);
}

// Converts a scalar parameter to the type of the operand `x`.
template <class T>
T like(T /*x*/, Scalar parameter) {
  if constexpr (std::is_integral_v<T>) {
    return parameter.integer;
  } else {
    return T(parameter.real);
  }
}

template <class T>
constexpr bool kIsInteger = std::is_integral_v<T>;
template <class T>
constexpr bool kIsComplex = std::is_same_v<T, Complex>;

// The type in which sums and products of T are accumulated.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                std::conditional_t<kIsComplex<T>, std::complex<double>, T>>;

inline constexpr double kPi = 3.14159265358979323846;

// The maximum and the minimum. Both give NaN if either operand is NaN.
inline constexpr auto kMaximum = [](auto a, auto b) { return ((a > b) | (a != a)) ? a : b; };
inline constexpr auto kMinimum = [](auto a, auto b) { return ((a < b) | (a != a)) ? a : b; };

}  // namespace depute
