// Comparisons, logical and bitwise ops, and choosing by a mask.
#include "kernels/support/elementwise.hpp"

namespace depute {
namespace {

constexpr auto kEq = [](auto x, auto y) { return x == y; };
constexpr auto kNe = [](auto x, auto y) { return x != y; };
constexpr auto kLt = [](auto x, auto y) { return x < y; };
constexpr auto kLe = [](auto x, auto y) { return x <= y; };
constexpr auto kGt = [](auto x, auto y) { return x > y; };
constexpr auto kGe = [](auto x, auto y) { return x >= y; };

template <const auto& op, Domain domain, class Other>
Status compare(Context& ctx, In a, Other b, Tensor& out) {
  return map_as<domain>(ctx, common_type(a, b), out, op, Operand(a), Operand(b));
}

constexpr auto kAnd = [](auto x, auto y) { return x & y; };
constexpr auto kOr = [](auto x, auto y) { return x | y; };
constexpr auto kXor = [](auto x, auto y) { return x ^ y; };

template <const auto& op>
Status on_truths(Context& ctx, Operand a, Operand b, Tensor& out) {
  const auto on_bytes = [](uint8_t x, uint8_t y) -> uint8_t { return op(x != 0, y != 0); };
  return run_blocks(ctx, out, block_loop<uint8_t, uint8_t>(on_bytes),
                    {a.read_as(DType::kBool), b.read_as(DType::kBool)});
}

template <const auto& op>
Status logical(Context& ctx, In a, In b, Tensor& out) {
  return on_truths<op>(ctx, a, b, out);
}
Status logical_not(Context& ctx, In in, Tensor& out) {
  return on_truths<kXor>(ctx, in, Scalar::of_bool(true), out);
}

template <const auto& op, class Other>
Status bitwise(Context& ctx, In a, Other b, Tensor& out) {
  if (out.type() == DType::kBool) return on_truths<op>(ctx, a, b, out);
  return map<kIntegers>(ctx, out, op, a, b);
}
Status bitwise_not(Context& ctx, In in, Tensor& out) {
  return bitwise<kXor>(ctx, in, Scalar::of_int(-1), out);
}

// A negative shift count, like one of the type's width or more, shifts out all the bits.
constexpr auto kShiftLeft = [](int64_t x, uint64_t count) {
  return count < 64 ? static_cast<int64_t>(static_cast<uint64_t>(x) << count) : 0;
};
constexpr auto kShiftRight = [](int64_t x, uint64_t count) {
  return x >> std::min<uint64_t>(count, 63);
};

Status choose(Context& ctx, Operand mask, Operand yes, Operand no, Tensor& out) {
  static constexpr auto kPick = [](uint8_t truth, auto x, auto y) { return truth ? x : y; };
  BlockLoop loop = with_width(out.type(), [](auto zero) {
    return block_loop<uint8_t, decltype(zero), decltype(zero)>(kPick);
  });
  loop.result_type = out.type();
  return run_blocks(ctx, out, loop,
                    {mask.read_as(DType::kBool), yes.read_as(out.type()), no.read_as(out.type())});
}

Status where(Context& ctx, In mask, In yes, In no, Tensor& out) {
  return choose(ctx, mask, yes, no, out);
}
template <class Filler>
Status masked_fill(Context& ctx, In in, In mask, Filler value, Tensor& out) {
  return choose(ctx, mask, value, in, out);
}

constexpr Kernel kKernels[] = {
    kernel<compare<kEq, kNumbers, In>>("aten::eq.Tensor_out", kComplex),
    kernel<compare<kEq, kNumbers, Scalar>>("aten::eq.Scalar_out", kComplex),
    kernel<compare<kNe, kNumbers, In>>("aten::ne.Tensor_out", kComplex),
    kernel<compare<kNe, kNumbers, Scalar>>("aten::ne.Scalar_out", kComplex),
    kernel<compare<kLt, kReals, In>>("aten::lt.Tensor_out"),
    kernel<compare<kLt, kReals, Scalar>>("aten::lt.Scalar_out"),
    kernel<compare<kLe, kReals, In>>("aten::le.Tensor_out"),
    kernel<compare<kLe, kReals, Scalar>>("aten::le.Scalar_out"),
    kernel<compare<kGt, kReals, In>>("aten::gt.Tensor_out"),
    kernel<compare<kGt, kReals, Scalar>>("aten::gt.Scalar_out"),
    kernel<compare<kGe, kReals, In>>("aten::ge.Tensor_out"),
    kernel<compare<kGe, kReals, Scalar>>("aten::ge.Scalar_out"),
    kernel<logical<kAnd>>("aten::logical_and.out", kInPlace | kComplex),
    kernel<logical<kOr>>("aten::logical_or.out", kInPlace | kComplex),
    kernel<logical<kXor>>("aten::logical_xor.out", kInPlace | kComplex),
    kernel<logical_not>("aten::logical_not.out", kInPlace | kComplex),
    kernel<bitwise<kAnd, In>>("aten::bitwise_and.Tensor_out", kInPlace),
    kernel<bitwise<kAnd, Scalar>>("aten::bitwise_and.Scalar_out", kInPlace),
    kernel<bitwise<kOr, In>>("aten::bitwise_or.Tensor_out", kInPlace),
    kernel<bitwise<kOr, Scalar>>("aten::bitwise_or.Scalar_out", kInPlace),
    kernel<bitwise<kXor, In>>("aten::bitwise_xor.Tensor_out", kInPlace),
    kernel<bitwise<kXor, Scalar>>("aten::bitwise_xor.Scalar_out", kInPlace),
    kernel<bitwise_not>("aten::bitwise_not.out", kInPlace),
    binary_kernel<kShiftLeft, kIntegers>("aten::bitwise_left_shift.Tensor_out"),
    binary_kernel<kShiftLeft, kIntegers, Scalar>("aten::bitwise_left_shift.Tensor_Scalar_out"),
    binary_kernel<kShiftRight, kIntegers>("aten::bitwise_right_shift.Tensor_out"),
    binary_kernel<kShiftRight, kIntegers, Scalar>("aten::bitwise_right_shift.Tensor_Scalar_out"),
    kernel<where>("aten::where.self_out", kComplex),
    kernel<masked_fill<Scalar>>("aten::masked_fill.Scalar_out", kInPlace | kComplex),
    kernel<masked_fill<In>>("aten::masked_fill.Tensor_out", kInPlace | kComplex),
};

}  // namespace

Span<const Kernel> logic_kernels() { return kKernels; }

}  // namespace depute
