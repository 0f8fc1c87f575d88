// The p-norm distances between rows: cdist and pdist.
#include <cmath>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/lanes.hpp"

namespace depute {
namespace {

template <class T>
double distance(const T* a, const T* b, int64_t length, double p) {
  const auto total = [&](auto term, auto merge) {
    const auto accumulate = [=](double sum, T x, int64_t, int64_t k) {
      return merge(sum, term(x - b[k]));
    };
    return fold_run(a, 0, length, 0, 0.0, accumulate, merge);
  };
  const auto plus = [](double x, double y) { return x + y; };
  const auto magnitude = [](double x) { return std::abs(x); };
  if (p == 2) return std::sqrt(total([](double x) { return x * x; }, plus));
  if (p == 1) return total(magnitude, plus);
  if (p == 0) return total([](double x) { return x != x ? x : x != 0; }, plus);
  if (std::isinf(p)) return total(magnitude, kMaximum);
  return std::pow(total([p](double x) { return std::pow(std::abs(x), p); }, plus), 1 / p);
}

// The rows of `b` that one row of `a` is compared with, and where their distances go in the output.
struct Pairing {
  int64_t first_row, count, first_result;
};

template <class Pair>
Status measure(Context& ctx, Tensor a, Tensor b, double p, Pair pair, Tensor& out) {
  DEPUTE_CHECK(ctx, p >= 0, "p is ", p, ", but must not be negative");
  if (out.numel() == 0) return {};
  Tensor results = out;
  for (Tensor* tensor : {&a, &b, &results}) {
    DEPUTE_TRY(cast_to(ctx, compute_type(out.type()), *tensor));
  }
  const int64_t length = a.size(-1), rows = product(a.shape().first(a.rank - 1));
  DEPUTE_TRY(with_compute_type<kFloats>(ctx, out.type(), [&](auto zero) {
    using T = decltype(zero);
    cancellable_for(
        ctx, rows, grain_for(b.size(-2) * length), [&](int64_t begin, int64_t end, size_t) {
          for (int64_t row = begin; row < end; ++row) {
            const Pairing others = pair(row);
            for (int64_t j = 0; j < others.count; ++j) {
              results.as<T>()[others.first_result + j] = distance(
                  a.as<T>() + row * length, b.as<T>() + (others.first_row + j) * length, length, p);
            }
          }
        });
    return Status{};
  }));
  return copy_tensor(ctx, results, out);
}

Status cdist(Context& ctx, In x1, In x2, double p, Ignored /*mode*/, Tensor& out) {
  DEPUTE_CHECK(ctx, x1.rank >= 2 && x2.rank >= 2 && x1.size(-1) == x2.size(-1),
               "cannot measure between the rows of ", x1.shape(), " and ", x2.shape());
  Ints batch = x1.shape().first(x1.rank - 2);
  DEPUTE_TRY(broadcast_with(ctx, batch, x2.shape().first(x2.rank - 2)));
  const int64_t m = x1.size(-2), n = x2.size(-2);
  DEPUTE_TRY(ctx.resize(out, spliced(batch, batch.size(), 0, Ints{m, n})));
  Tensor a = x1, b = x2;
  for (Tensor* x : {&a, &b}) {
    DEPUTE_TRY(expand_to(ctx, spliced(x->shape(), 0, x->rank - 2, batch), *x));
  }
  return measure(ctx, a, b, p, [=](int64_t row) { return Pairing{row / m * n, n, row * n}; }, out);
}

Status pdist(Context& ctx, In in, double p, Tensor& out) {
  DEPUTE_CHECK(ctx, in.rank == 2 && in.size(0) <= INT32_MAX, "cannot measure between the rows of ",
               in.shape());
  const int64_t n = in.size(0);
  DEPUTE_TRY(ctx.resize(out, Ints{n * (n - 1) / 2}));
  const auto pair = [=](int64_t i) { return Pairing{i + 1, n - 1 - i, i * n - i * (i + 1) / 2}; };
  return measure(ctx, in, in, p, pair, out);
}

constexpr Kernel kKernels[] = {
    kernel<cdist>("aten::_cdist_forward.out"),
    kernel<pdist>("aten::_pdist_forward.out"),
};

}  // namespace

Span<const Kernel> distances_kernels() { return kKernels; }

}  // namespace depute
