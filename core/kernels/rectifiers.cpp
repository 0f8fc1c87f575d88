// Clamps, and piecewise activations such as ReLU.
#include <cmath>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/view.hpp"

namespace depute {
namespace {

constexpr auto kClamp = [](auto x, auto low, auto high) {
  return kMinimum(kMaximum(x, low), high);
};

Status clamp_between(Context& ctx, Operand in, std::optional<Operand> low,
                     std::optional<Operand> high, Tensor& out) {
  DEPUTE_CHECK(ctx, low || high, "at least one of min and max must be given");
  if (low && high) return map<kReals>(ctx, out, kClamp, in, *low, *high);
  return low ? map<kReals>(ctx, out, kMaximum, in, *low)
             : map<kReals>(ctx, out, kMinimum, in, *high);
}

Status clamp_tensor(Context& ctx, In in, const Tensor* low, const Tensor* high, Tensor& out) {
  const auto bound = [](const Tensor* x) { return x ? std::optional<Operand>(*x) : std::nullopt; };
  return clamp_between(ctx, in, bound(low), bound(high), out);
}

Status clamp(Context& ctx, In in, std::optional<Scalar> low, std::optional<Scalar> high,
             Tensor& out) {
  const auto bound = [](std::optional<Scalar> x) {
    return x ? std::optional(Operand(*x).unrounded()) : std::nullopt;
  };
  // If neither bound is NaN, each comparison compiles to a single min or max instruction.
  if (low && high && low->real <= high->real && is_floating(out.type())) {
    const auto op = [low = *low, high = *high](auto x) {
      x = x < like(x, low) ? like(x, low) : x;
      return x > like(x, high) ? like(x, high) : x;
    };
    return map<kFloats>(ctx, out, op, in);
  }
  return clamp_between(ctx, in, bound(low), bound(high), out);
}

Status hardtanh(Context& ctx, In in, Scalar low, Scalar high, Tensor& out) {
  return clamp(ctx, in, low, high, out);
}

constexpr auto kRelu = [](auto x) { return x < 0 ? 0 : x; };
constexpr auto kPrelu = [](auto x, auto slope) { return x > 0 ? x : x * slope; };
constexpr auto kRamp = [](auto x) {
  x = kRelu(x + 3);
  return x > 6 ? 6 : x;
};
constexpr auto kHardsigmoid = [](auto x) { return kRamp(x) / 6; };
constexpr auto kHardswish = [](auto x) { return x * kRamp(x) / 6; };

Status leaky_relu(Context& ctx, In in, Scalar slope, Tensor& out) {
  return map<kFloats>(ctx, out, [=](auto x) { return kPrelu(x, like(x, slope)); }, in);
}

Status elu(Context& ctx, In in, Scalar alpha, Scalar scale, Scalar input_scale, Tensor& out) {
  const auto op = [=](auto x) {
    return like(x, scale) * (x > 0 ? x : like(x, alpha) * std::expm1(x * like(x, input_scale)));
  };
  return map<kFloats>(ctx, out, op, in);
}

Status glu(Context& ctx, In in, int64_t dim, Tensor& out) {
  DEPUTE_TRY(wrap_dim(ctx, dim, in.rank));
  DEPUTE_CHECK(ctx, in.rank > 0 && in.size(dim) % 2 == 0, "cannot halve dim ", dim, " of ",
               in.shape());
  const int64_t half = in.size(dim) / 2;
  DEPUTE_TRY(materialize(ctx, View(in).narrow(dim, 0, half), out));
  Tensor gate;
  DEPUTE_TRY(scratch_tensor(ctx, out.type(), out.shape(), gate));
  copy_view(ctx, gate, View(in).narrow(dim, half, half));
  return map<kFloats>(ctx, out, [](auto x, auto g) { return x / (1 + std::exp(-g)); }, out, gate);
}

constexpr Kernel kKernels[] = {
    binary_kernel<kMaximum, kReals>("aten::maximum.out"),
    binary_kernel<kMinimum, kReals>("aten::minimum.out"),
    kernel<clamp>("aten::clamp.out", kInPlace),
    kernel<clamp_tensor>("aten::clamp.Tensor_out", kInPlace),
    kernel<hardtanh>("aten::hardtanh.out", kInPlace),
    unary_kernel<kRelu, kReals>("aten::relu.out"),
    unary_kernel<kHardsigmoid, kFloats>("aten::hardsigmoid.out"),
    unary_kernel<kHardswish, kFloats>("aten::hardswish.out"),
    binary_kernel<kPrelu, kFloats>("depute::_prelu_kernel.out"),
    kernel<leaky_relu>("aten::leaky_relu.out", kInPlace),
    kernel<elu>("aten::elu.out", kInPlace),
    kernel<glu>("aten::glu.out"),
};

}  // namespace

Span<const Kernel> rectifiers_kernels() { return kKernels; }

}  // namespace depute
