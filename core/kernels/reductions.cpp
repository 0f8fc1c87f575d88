// Reductions. Floats are accumulated in double, so long sums stay accurate. A lane is the set of
// input elements that are reduced to one result.
#include <cmath>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/lanes.hpp"

namespace depute {
namespace {

using Dims = const std::optional<Ints>&;

constexpr auto kPlus = [](auto a, auto b) { return a + b; };
constexpr auto kTimes = [](auto a, auto b) { return a * b; };

// Converts `in` to `dtype`, arranges it in lanes, and resizes `out`. No dims means all dims.
Status prepare(Context& ctx, In in, Dims given, bool keepdim, DType dtype, Tensor& out,
               Reduction& reduction) {
  DimSet dims = given && !given->empty() ? DimSet() : DimSet::all();
  if (given) DEPUTE_TRY(dims.add(ctx, *given, in.rank));
  DEPUTE_TRY(reduction.prepare(ctx, in, dims, keepdim, dtype, compute_type(dtype)));
  return ctx.resize(out, reduction.result_shape);
}

// Writes finish(total) for each lane.
template <class A, class Finish>
Status store(Context& ctx, const A* totals, Finish finish, Tensor& out) {
  using Result = decltype(finish(*totals));
  const int64_t count = out.numel();
  Result* results;
  DEPUTE_TRY(ctx.scratch(count, results));
  std::transform(totals, totals + count, results, finish);
  convert(results, dtype_of<Result>(), out.data, out.type(), count);
  return {};
}

// Writes finish(total) for each lane, where `total` combines every term(x) with `merge`.
template <class T, class A, class Term, class Merge, class Finish>
Status reduce(Context& ctx, const Reduction& reduction, A start, Term term, Merge merge,
              Finish finish, Tensor& out) {
  A* totals;
  const auto accumulate = [=](A total, T x, int64_t, int64_t) { return merge(total, A(term(x))); };
  DEPUTE_TRY(fold<T>(ctx, reduction, start, accumulate, merge, totals));
  return store(ctx, totals, finish, out);
}

constexpr auto kSame = [](auto x) { return x; };

Status add_up(Context& ctx, In in, Dims dims, bool keepdim, bool average, Tensor& out) {
  Reduction reduction;
  DEPUTE_TRY(prepare(ctx, in, dims, keepdim, out.type(), out, reduction));
  DEPUTE_CHECK(ctx, !average || !is_integral(out.type()), "a mean cannot be ", out.type());
  const double count = average ? reduction.lanes.length : 1;
  return with_compute_type<kNumbers>(ctx, out.type(), [&](auto zero) {
    using T = decltype(zero);
    const auto finish = [=](Wide<T> total) { return kIsInteger<T> ? T(total) : T(total / count); };
    return reduce<T>(ctx, reduction, Wide<T>(0), kSame, kPlus, finish, out);
  });
}
template <bool average>
Status sum(Context& ctx, In in, Dims dims, bool keepdim, Ignored /*dtype*/, Tensor& out) {
  return add_up(ctx, in, dims, keepdim, average, out);
}
template <bool average>
Status sum_all(Context& ctx, In in, Ignored /*dtype*/, Tensor& out) {
  return add_up(ctx, in, {}, false, average, out);
}

Status multiply_up(Context& ctx, In in, Dims dims, bool keepdim, Tensor& out) {
  Reduction reduction;
  DEPUTE_TRY(prepare(ctx, in, dims, keepdim, out.type(), out, reduction));
  return with_compute_type<kNumbers>(ctx, out.type(), [&](auto zero) {
    using T = decltype(zero);
    return reduce<T>(ctx, reduction, Wide<T>(1), kSame, kTimes, [](auto x) { return T(x); }, out);
  });
}
Status prod(Context& ctx, In in, int64_t dim, bool keepdim, Ignored /*dtype*/, Tensor& out) {
  return multiply_up(ctx, in, Ints{dim}, keepdim, out);
}
Status prod_all(Context& ctx, In in, Ignored /*dtype*/, Tensor& out) {
  return multiply_up(ctx, in, {}, false, out);
}

// The identity of max if `largest`, and otherwise the identity of min.
template <class T, bool largest>
constexpr T weakest() {
  using Limits = std::numeric_limits<T>;
  if (Limits::has_infinity) return largest ? -Limits::infinity() : Limits::infinity();
  return largest ? Limits::lowest() : Limits::max();
}

Status check_not_empty(Context& ctx, In in, const Reduction& reduction) {
  DEPUTE_CHECK(ctx, reduction.lanes.length > 0, "there is no extreme of an empty dim of ",
               in.shape());
  return {};
}

template <bool largest>
Status extreme(Context& ctx, In in, Dims dims, bool keepdim, Tensor& out) {
  Reduction reduction;
  DEPUTE_TRY(prepare(ctx, in, dims, keepdim, in.type(), out, reduction));
  DEPUTE_TRY(check_not_empty(ctx, in, reduction));
  return with_compute_type<kReals>(ctx, in.type(), [&](auto zero) {
    using T = decltype(zero);
    const auto merge = [](T a, T b) { return largest ? kMaximum(a, b) : kMinimum(a, b); };
    return reduce<T>(ctx, reduction, weakest<T, largest>(), kSame, merge, kSame, out);
  });
}
template <bool largest>
Status extreme_of_all(Context& ctx, In in, Tensor& out) {
  return extreme<largest>(ctx, in, {}, false, out);
}

// Finds each lane's extreme and its index. NaN beats any number, and the first of equals wins.
template <bool largest>
Status locate(Context& ctx, In in, Dims dims, bool keepdim, Tensor* values, Tensor& indices) {
  Reduction reduction;
  DEPUTE_TRY(prepare(ctx, in, dims, keepdim, in.type(), indices, reduction));
  DEPUTE_TRY(check_not_empty(ctx, in, reduction));
  if (values) DEPUTE_TRY(ctx.resize(*values, reduction.result_shape));
  return with_compute_type<kReals>(ctx, in.type(), [&](auto zero) -> Status {
    using T = decltype(zero);
    struct Best {
      T value;
      int64_t index;
    };
    static constexpr auto kBeats = [](T a, T b) { return !(largest ? a <= b : a >= b) && b == b; };
    const auto accumulate = [](Best best, T x, int64_t, int64_t position) {
      return kBeats(x, best.value) ? Best{x, position} : best;
    };
    const auto merge = [](Best a, Best b) {
      return kBeats(b.value, a.value) || (!kBeats(a.value, b.value) && b.index < a.index) ? b : a;
    };
    Best* bests;
    DEPUTE_TRY(fold<T>(ctx, reduction, Best{weakest<T, largest>(), 0}, accumulate, merge, bests));
    if (values) DEPUTE_TRY(store(ctx, bests, [](Best best) { return best.value; }, *values));
    return store(ctx, bests, [](Best best) { return best.index; }, indices);
  });
}
template <bool largest>
Status arg_extreme(Context& ctx, In in, std::optional<int64_t> dim, bool keepdim, Tensor& out) {
  return locate<largest>(ctx, in, dim ? Ints{*dim} : Ints(), keepdim, nullptr, out);
}
template <bool largest>
Status extreme_and_index(Context& ctx, In in, int64_t dim, bool keepdim, Tensor& values,
                         Tensor& indices) {
  return locate<largest>(ctx, in, Ints{dim}, keepdim, &values, indices);
}

// Computes `all` if `every`, and otherwise `any`. Here an empty list of dims reduces nothing.
template <bool every>
Status truth(Context& ctx, In in, Dims given, bool keepdim, Tensor& out) {
  DimSet dims = given ? DimSet() : DimSet::all();
  if (given) DEPUTE_TRY(dims.add(ctx, *given, in.rank));
  Reduction reduction;
  DEPUTE_TRY(reduction.prepare(ctx, in, dims, keepdim, DType::kBool, DType::kBool));
  DEPUTE_TRY(ctx.resize(out, reduction.result_shape));
  const auto merge = [](uint8_t a, uint8_t b) { return every ? std::min(a, b) : std::max(a, b); };
  const auto finish = [](uint8_t x) { return x != 0; };
  return reduce<uint8_t>(ctx, reduction, uint8_t{every}, kSame, merge, finish, out);
}
template <bool every>
Status truth_along(Context& ctx, In in, int64_t dim, bool keepdim, Tensor& out) {
  return truth<every>(ctx, in, Ints{dim}, keepdim, out);
}
template <bool every>
Status truth_of_all(Context& ctx, In in, Tensor& out) {
  return truth<every>(ctx, in, {}, false, out);
}

// Computes the variance, or with `root` the standard deviation. The mean is found in a separate
// pass first, which keeps the result accurate when the mean is large.
Status moments(Context& ctx, In in, Dims dims, std::optional<double> correction, bool keepdim,
               bool root, Tensor& spread, Tensor* mean) {
  Reduction reduction;
  DEPUTE_TRY(prepare(ctx, in, dims, keepdim, in.type(), spread, reduction));
  if (mean) DEPUTE_TRY(ctx.resize(*mean, reduction.result_shape));
  const double count = reduction.lanes.length;
  const double freedom = std::max(count - correction.value_or(1), 0.0);
  return with_compute_type<kFloats>(ctx, in.type(), [&](auto zero) -> Status {
    using T = decltype(zero);
    double *means, *squares;
    const auto add = [](double total, T x, int64_t, int64_t) { return total + x; };
    DEPUTE_TRY(fold<T>(ctx, reduction, 0.0, add, kPlus, means));
    for (int64_t lane = 0; lane < reduction.lanes.count(); ++lane) means[lane] /= count;
    const auto add_square = [means](double total, T x, int64_t lane, int64_t) {
      return total + (x - means[lane]) * (x - means[lane]);
    };
    DEPUTE_TRY(fold<T>(ctx, reduction, 0.0, add_square, kPlus, squares));
    if (mean) DEPUTE_TRY(store(ctx, means, kSame, *mean));
    const auto finish = [=](double x) { return root ? std::sqrt(x / freedom) : x / freedom; };
    return store(ctx, squares, finish, spread);
  });
}
template <bool root>
Status spread(Context& ctx, In in, Dims dims, std::optional<double> correction, bool keepdim,
              Tensor& out) {
  return moments(ctx, in, dims, correction, keepdim, root, out, nullptr);
}
Status var(Context& ctx, In in, Dims dims, bool unbiased, bool keepdim, Tensor& out) {
  return moments(ctx, in, dims, unbiased, keepdim, false, out, nullptr);
}
Status var_mean(Context& ctx, In in, Dims dims, std::optional<double> correction, bool keepdim,
                Tensor& variance, Tensor& mean) {
  return moments(ctx, in, dims, correction, keepdim, false, variance, &mean);
}

Status vector_norm(Context& ctx, In in, double order, Dims dims, bool keepdim, Ignored /*dtype*/,
                   Tensor& out) {
  Reduction reduction;
  DEPUTE_TRY(prepare(ctx, in, dims, keepdim, out.type(), out, reduction));
  return with_compute_type<kFloats>(ctx, out.type(), [&](auto zero) {
    using T = decltype(zero);
    if (order == 2) {
      const auto root = [](double x) { return std::sqrt(x); };
      return reduce<T>(ctx, reduction, 0.0, [](double x) { return x * x; }, kPlus, root, out);
    }
    const bool is_plain = order == 1 || std::isinf(order);
    const auto term = [=](double x) {
      return is_plain ? std::abs(x) : order == 0 ? x != 0 : std::pow(std::abs(x), order);
    };
    const auto merge = [=](double a, double b) {
      return !std::isinf(order) ? a + b : order > 0 ? kMaximum(a, b) : kMinimum(a, b);
    };
    const auto root = [=](double x) { return is_plain || order == 0 ? x : std::pow(x, 1 / order); };
    const double start = order == -INFINITY ? INFINITY : 0;
    return reduce<T>(ctx, reduction, start, term, merge, root, out);
  });
}

constexpr Kernel kKernels[] = {
    kernel<sum<false>>("aten::sum.IntList_out", kComplex),
    kernel<sum_all<false>>("aten::sum.out", kComplex),
    kernel<sum<true>>("aten::mean.out", kComplex),
    kernel<sum_all<true>>("aten::mean.dtype_out", kComplex),
    kernel<prod>("aten::prod.int_out", kComplex),
    kernel<prod_all>("aten::prod.out", kComplex),
    kernel<extreme<true>>("aten::amax.out"),
    kernel<extreme<false>>("aten::amin.out"),
    kernel<extreme_of_all<true>>("aten::max.unary_out"),
    kernel<extreme_of_all<false>>("aten::min.unary_out"),
    kernel<arg_extreme<true>>("aten::argmax.out"),
    kernel<arg_extreme<false>>("aten::argmin.out"),
    kernel<extreme_and_index<true>>("aten::max.dim_max"),
    kernel<extreme_and_index<false>>("aten::min.dim_min"),
    kernel<truth<false>>("aten::any.dims_out", kComplex),
    kernel<truth_along<false>>("aten::any.out", kComplex),
    kernel<truth_of_all<false>>("aten::any.all_out", kComplex),
    kernel<truth<true>>("aten::all.dims_out", kComplex),
    kernel<truth_along<true>>("aten::all.out", kComplex),
    kernel<truth_of_all<true>>("aten::all.all_out", kComplex),
    kernel<spread<false>>("aten::var.correction_out"),
    kernel<spread<true>>("aten::std.correction_out"),
    kernel<var>("aten::var.out"),
    kernel<var_mean>("aten::var_mean.correction_out"),
    kernel<vector_norm>("aten::linalg_vector_norm.out"),
};

}  // namespace

Span<const Kernel> reductions_kernels() { return kKernels; }

}  // namespace depute
