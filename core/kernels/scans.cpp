// Cumulative ops along a dim, such as cumsum. A lane is the elements along that dim at one position
// of the other dims.
#include <cmath>
#include <tuple>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/lanes.hpp"

namespace depute {
namespace {

// Calls accumulate(total, offset, position) along each lane, with `total` initialized to `start`.
// Neighbouring lanes advance together, so that memory is read in order.
template <class A, class Accumulate>
void scan(Context& ctx, Lanes lanes, A start, Accumulate accumulate) {
  constexpr int64_t kColumns = 32;
  if (lanes.length == 0) return;
  const int64_t grain = std::max(grain_for(lanes.length), std::min(lanes.inner, kColumns));
  ctx.parallel_for(lanes.count(), grain, [=](int64_t begin, int64_t end, size_t) {
    while (begin < end) {
      const int64_t width = std::min({kColumns, end - begin, lanes.inner - begin % lanes.inner});
      int64_t at = lanes.start(begin);
      if (width == 1) {
        A total = start;
        for (int64_t k = 0; k < lanes.length; ++k) accumulate(total, at + k * lanes.inner, k);
      } else {
        A totals[kColumns];
        std::fill_n(totals, width, start);
        for (int64_t k = 0; k < lanes.length; ++k, at += lanes.inner) {
          for (int64_t c = 0; c < width; ++c) accumulate(totals[c], at + c, k);
        }
      }
      begin += width;
    }
  });
}

// Copies `in` to `out`, and lets body(lanes, data) update the copy in its compute type.
template <Domain domain, class Body>
Status update_lanes(Context& ctx, In in, int64_t dim, Tensor& out, const Body& body) {
  Lanes lanes;
  DEPUTE_TRY(lanes_along(ctx, in.shape(), dim, lanes));
  DEPUTE_TRY(copy_tensor(ctx, in, out));
  Tensor work = out;
  DEPUTE_TRY(cast_to(ctx, compute_type(out.type()), work));
  DEPUTE_TRY(with_compute_type<domain>(ctx, out.type(), [&](auto zero) {
    body(lanes, work.as<decltype(zero)>());
    return Status{};
  }));
  return copy_tensor(ctx, work, out);
}

template <Domain domain, class Op>
Status cumulative(Context& ctx, In in, int64_t dim, double start, Op op, Tensor& out) {
  return update_lanes<domain>(ctx, in, dim, out, [&](Lanes lanes, auto* data) {
    using T = std::remove_pointer_t<decltype(data)>;
    using A = Wide<T>;
    scan(ctx, lanes, A(start), [=](A& total, int64_t at, int64_t) {
      total = op(total, A(data[at]));
      data[at] = T(total);
    });
  });
}

Status cumsum(Context& ctx, In in, int64_t dim, Ignored /*dtype*/, Tensor& out) {
  return cumulative<kNumbers>(ctx, in, dim, 0, [](auto a, auto b) { return a + b; }, out);
}
Status cumprod(Context& ctx, In in, int64_t dim, Ignored /*dtype*/, Tensor& out) {
  return cumulative<kNumbers>(ctx, in, dim, 1, [](auto a, auto b) { return a * b; }, out);
}
Status logcumsumexp(Context& ctx, In in, int64_t dim, Tensor& out) {
  const auto op = [](double a, double b) {
    return a == b && std::isinf(a) ? a : kMaximum(a, b) + std::log1p(std::exp(-std::abs(a - b)));
  };
  return cumulative<kFloats>(ctx, in, dim, -INFINITY, op, out);
}

// cummax or cummin. NaN beats any number, and the last of equal elements wins.
template <bool largest>
Status running_extreme(Context& ctx, In in, int64_t dim, Tensor& values, Tensor& indices) {
  DEPUTE_TRY(check_int64(ctx, indices));
  DEPUTE_TRY(ctx.resize(indices, in.shape()));
  int64_t* positions = indices.as<int64_t>();
  return update_lanes<kReals>(ctx, in, dim, values, [&](Lanes lanes, auto* data) {
    using Best = std::pair<std::remove_pointer_t<decltype(data)>, int64_t>;
    scan(ctx, lanes, Best{}, [=](Best& best, int64_t at, int64_t k) {
      const auto x = data[at];
      if (k == 0 || x != x || (largest ? x >= best.first : x <= best.first)) best = {x, k};
      std::tie(data[at], positions[at]) = best;
    });
  });
}

constexpr Kernel kKernels[] = {
    kernel<cumsum>("aten::cumsum.out", kInPlace | kComplex),
    kernel<cumprod>("aten::cumprod.out", kInPlace | kComplex),
    kernel<logcumsumexp>("aten::logcumsumexp.out", kInPlace),
    kernel<running_extreme<true>>("aten::cummax.out"),
    kernel<running_extreme<false>>("aten::cummin.out"),
};

}  // namespace

Span<const Kernel> scans_kernels() { return kKernels; }

}  // namespace depute
