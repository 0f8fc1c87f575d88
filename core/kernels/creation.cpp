// Casts, plain copies and new tensors. Dim orders are ignored, since all tensors are row-major.
#include <cmath>

#include "kernels/support/view.hpp"

namespace depute {
namespace {

Status clone(Context& ctx, In in, Ignored /*format*/, Tensor& out) {
  return copy_tensor(ctx, in, out);
}
Status to_copy(Context& ctx, In in, Ignored /*non_blocking*/, Ignored /*format*/, Tensor& out) {
  return copy_tensor(ctx, in, out);
}

Status fill_tensor(Context& ctx, In self, In source, Tensor& out) {
  if (self.shape() == source.shape()) return copy_tensor(ctx, source, out);
  Tensor converted = source;
  DEPUTE_TRY(cast_to(ctx, out.type(), converted));
  View view(converted);
  DEPUTE_TRY(view.expand(ctx, self.shape()));
  return materialize(ctx, view, out);
}
Status copy(Context& ctx, In self, In source, Ignored /*non_blocking*/, Tensor& out) {
  return fill_tensor(ctx, self, source, out);
}
Status copy_in_place(Context& ctx, Tensor& self, In source) {
  return fill_tensor(ctx, self, source, self);
}

Status full(Context& ctx, const Ints& sizes, Scalar value, Tensor& out) {
  DEPUTE_TRY(ctx.resize(out, sizes));
  fill_view(ctx, out, value);
  return {};
}
Status fill(Context& ctx, In self, Scalar value, Tensor& out) {
  return full(ctx, self.shape(), value, out);
}
Status full_like(Context& ctx, In self, Scalar value, Ignored /*format*/, Tensor& out) {
  return fill(ctx, self, value, out);
}
Status scalar_tensor(Context& ctx, Scalar value, Tensor& out) { return full(ctx, {}, value, out); }

template <int value>
Status constant(Context& ctx, const Ints& sizes, Tensor& out) {
  return full(ctx, sizes, Scalar::of_int(value), out);
}
// Fills with zeros, so that no data from an earlier run leaks out.
Status empty(Context& ctx, const Ints& sizes, Ignored /*layout*/, Tensor& out) {
  return constant<0>(ctx, sizes, out);
}

template <class T>
Status count_up(Context& ctx, T start, T step, int64_t count, Tensor& out) {
  return generate_into(ctx, Ints{count}, [=](int64_t i) -> T { return start + i * step; }, out);
}

Status arange(Context& ctx, Scalar start, Scalar end, Scalar step, Tensor& out) {
  const double steps = std::ceil((end.real - start.real) / step.real);
  DEPUTE_CHECK(ctx, steps >= 0 && steps < 0x1p62, "cannot count from ", start, " to ", end,
               " in steps of ", step);
  int64_t count = static_cast<int64_t>(steps);
  if (!is_integral(out.type())) return count_up(ctx, start.real, step.real, count, out);
  const auto whole = [](Scalar x) {
    if (x.is_real()) convert(&x.real, DType::kFloat64, &x.integer, DType::kInt64, 1);
    return x.integer;
  };
  if (!start.is_real() && !end.is_real() && !step.is_real()) {
    // Count in integers, since a double cannot represent all large ones.
    const int64_t span = end.integer - start.integer, by = step.integer;
    count = by == -1 ? -span : span / by + (span % by != 0);
  }
  return count_up(ctx, whole(start), whole(step), count, out);
}
Status arange_to(Context& ctx, Scalar end, Tensor& out) {
  return arange(ctx, Scalar::of_int(0), end, Scalar::of_int(1), out);
}

constexpr Kernel kKernels[] = {
    kernel<clone>("aten::clone.out", kInPlace | kComplex),
    kernel<to_copy>("aten::_to_copy.out", kInPlace | kComplex),
    kernel<to_copy>("dim_order_ops::_to_dim_order_copy.out", kInPlace | kComplex),
    kernel<to_copy>("dim_order_ops::_clone_dim_order.out", kInPlace | kComplex),
    kernel<copy_tensor>("aten::alias_copy.out", kInPlace | kComplex),
    kernel<copy_tensor>("aten::detach_copy.out", kInPlace | kComplex),
    kernel<copy_tensor>("aten::lift_fresh_copy.out", kInPlace | kComplex),
    kernel<copy_tensor>("et_copy::_d2h_copy.out", kInPlace | kComplex),
    kernel<copy_tensor>("et_copy::_h2d_copy.out", kInPlace | kComplex),
    kernel<copy>("aten::copy.out", kInPlace | kComplex),
    kernel<copy_in_place>("aten::copy_", kComplex),
    kernel<fill>("aten::fill.Scalar_out", kInPlace | kComplex),
    kernel<fill_tensor>("aten::fill.Tensor_out", kInPlace | kComplex),
    kernel<full>("aten::full.out", kComplex),
    kernel<full_like>("aten::full_like.out", kInPlace | kComplex),
    kernel<scalar_tensor>("aten::scalar_tensor.out", kComplex),
    kernel<constant<0>>("aten::zeros.out", kComplex),
    kernel<constant<1>>("aten::ones.out", kComplex),
    kernel<empty>("aten::empty.out", kComplex),
    kernel<empty>("aten::empty_strided.out", kComplex),
    kernel<empty>("dim_order_ops::_empty_dim_order.out", kComplex),
    kernel<arange>("aten::arange.start_out"),
    kernel<arange_to>("aten::arange.out"),
};

}  // namespace

Span<const Kernel> creation_kernels() { return kKernels; }

}  // namespace depute
