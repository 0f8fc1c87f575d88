// Random numbers, from the model's generator. Export decomposes other distributions into these ops.
#include <cmath>
#include <numeric>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/view.hpp"

namespace depute {
namespace {

// Returns a number in [0, 1) with `bits` random bits. Pass no more bits than the output's dtype can
// hold, or the conversion could round the number up to 1.
double uniform(Context& ctx, int bits = 53) {
  return static_cast<int64_t>(ctx.random_bits() >> (64 - bits)) / double(int64_t{1} << bits);
}

uint64_t below(Context& ctx, uint64_t limit) {
  const uint64_t biased = -limit % limit;
  for (;;) {
    if (const uint64_t bits = ctx.random_bits(); bits >= biased) return bits % limit;
  }
}

Status rand(Context& ctx, const Ints& sizes, Tensor& out) {
  const DType type = out.type();
  const int bits = type == DType::kFloat64    ? 53
                   : type == DType::kFloat16  ? 11
                   : type == DType::kBFloat16 ? 8
                                              : 24;
  return generate_into(ctx, sizes, [&](int64_t) { return uniform(ctx, bits); }, out);
}

// The Box-Muller transform, which gives two numbers at a time.
Status randn(Context& ctx, const Ints& sizes, Tensor& out) {
  double spare = 0;
  bool has_spare = false;
  const auto draw = [&](int64_t) {
    has_spare = !has_spare;
    if (!has_spare) return spare;
    const double radius = std::sqrt(-2 * std::log(1 - uniform(ctx))),
                 angle = 2 * kPi * uniform(ctx);
    spare = radius * std::sin(angle);
    return radius * std::cos(angle);
  };
  return generate_into(ctx, sizes, draw, out);
}

Status randint(Context& ctx, int64_t low, int64_t high, const Ints& sizes, Tensor& out) {
  DEPUTE_CHECK(ctx, low < high, "there is no integer from ", low, " up to ", high);
  return generate_into(
      ctx, sizes, [&](int64_t) -> int64_t { return low + below(ctx, high - low); }, out);
}

Status randperm(Context& ctx, int64_t count, Tensor& out) {
  DEPUTE_TRY(ctx.resize(out, Ints{count}));
  int64_t* items;
  DEPUTE_TRY(ctx.scratch(count, items));
  std::iota(items, items + count, int64_t{0});
  for (int64_t i = count - 1; i > 0; --i) std::swap(items[i], items[below(ctx, i + 1)]);
  convert(items, DType::kInt64, out.data, out.type(), count);
  return {};
}

Status native_dropout(Context& ctx, const Tensor& in, double p, std::optional<bool> train,
                      Tensor& out, Tensor& mask) {
  DEPUTE_CHECK(ctx, p >= 0 && p <= 1, "the probability is ", p, ", but must be from 0 to 1");
  if (!train.value_or(true)) p = 0;
  DEPUTE_TRY(
      generate_into(ctx, in.shape(), [&](int64_t) { return p == 0 || uniform(ctx) >= p; }, mask));
  if (p == 0) return copy_tensor(ctx, in, out);
  const Scalar scale = Scalar::of_real(p < 1 ? 1 / (1 - p) : 0);
  const auto op = [=](auto x, auto kept) { return x * kept * like(x, scale); };
  return map<kFloats>(ctx, out, op, in, mask);
}

constexpr Kernel kKernels[] = {
    kernel<rand>("aten::rand.out"),
    kernel<randn>("aten::randn.out"),
    kernel<randint>("aten::randint.low_out"),
    kernel<randperm>("aten::randperm.out"),
    kernel<native_dropout>("aten::native_dropout.out"),
};

}  // namespace

Span<const Kernel> random_kernels() { return kKernels; }

}  // namespace depute
