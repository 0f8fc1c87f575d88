// searchsorted, bucketize, unique, and histograms.
#include <cmath>
#include <numeric>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/keys.hpp"
#include "kernels/support/selection.hpp"

namespace depute {
namespace {

Status search(Context& ctx, Tensor sequence, Tensor values, bool right, const Tensor* sorter,
              Tensor& out) {
  const bool batched = sequence.rank > 1;
  DEPUTE_CHECK(ctx,
               sequence.rank == 1 || (batched && values.rank == sequence.rank &&
                                      values.shape().first(values.rank - 1) ==
                                          sequence.shape().first(values.rank - 1)),
               "cannot search a sequence of ", sequence.shape(), " for values of ", values.shape());
  const int64_t length = sequence.size(-1);
  const int64_t* order = nullptr;
  if (sorter) {
    DEPUTE_CHECK(ctx, sorter->shape() == sequence.shape(), "a sorter of ", sorter->shape(),
                 " does not match a sequence of ", sequence.shape());
    View checked;
    DEPUTE_TRY(index_offsets(ctx, *sorter, length, 1, Negatives::kRefused, checked));
    order = checked.first<int64_t>();
  }
  const DType common = common_type(sequence, values);
  for (Tensor* tensor : {&sequence, &values}) {
    DEPUTE_TRY(cast_to(ctx, common, *tensor));
    DEPUTE_TRY(cast_to(ctx, compute_type(common), *tensor));
  }
  Tensor places;
  DEPUTE_TRY(scratch_tensor(ctx, DType::kInt64, values.shape(), places));
  DEPUTE_TRY(with_compute_type<kReals>(ctx, common, [&](auto zero) {
    using T = decltype(zero);
    ctx.parallel_for(values.numel(), kGrain / 16, [&](int64_t begin, int64_t end, size_t) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = batched ? i / values.size(-1) * length : 0;
        const T x = values.as<T>()[i];
        int64_t low = 0, high = length;
        while (low < high) {
          const int64_t middle = low + (high - low) / 2;
          const T probe = sequence.as<T>()[row + (order ? order[row + middle] : middle)];
          (right ? probe > x : probe >= x) ? high = middle : low = middle + 1;
        }
        places.as<int64_t>()[i] = low;
      }
    });
    return Status{};
  }));
  return copy_tensor(ctx, places, out);
}

Status searchsorted(Context& ctx, In sequence, In values, Ignored /*int32*/, bool right,
                    std::optional<std::string_view> side, const Tensor* sorter, Tensor& out) {
  return search(ctx, sequence, values, right || side == "right", sorter, out);
}
Status bucketize(Context& ctx, In values, In boundaries, Ignored /*int32*/, bool right,
                 Tensor& out) {
  return search(ctx, boundaries, values, right, nullptr, out);
}

struct UniqueOptions {
  std::optional<int64_t> dim;
  bool sort, with_inverse, with_counts;
};

// Groups the equal slices along a dim, or the equal elements if there is no dim.
Status group(Context& ctx, In in, UniqueOptions options, Tensor& out, Tensor& inverse,
             Tensor& counts) {
  int64_t dim = options.dim.value_or(0);
  const View whole(in.data, in.type(), options.dim ? at_least_1d(in.shape()) : Ints{in.numel()});
  DEPUTE_TRY(wrap_dim(ctx, dim, whole.rank()));
  const int64_t count = whole.sizes[dim], width = count ? in.numel() / count : 0;
  DEPUTE_CHECK(ctx, count == 0 || width > 0, "the slices along dim ", dim, " of ", in.shape(),
               " are empty");
  View moved = whole.origin().append(count, whole.strides[dim]);
  for (int64_t d = 0; d < whole.rank(); ++d) {
    if (d != dim) moved.append(whole.sizes[d], whole.strides[d]);
  }
  Tensor rows;
  DEPUTE_TRY(scratch_tensor(ctx, in.type(), moved.sizes, rows));
  DEPUTE_TRY(materialize(ctx, moved, rows));
  Keys keys;
  DEPUTE_TRY(keys.make(ctx, rows, in.type()));
  const auto row = [&](int64_t index) { return keys.items + index * width; };

  int64_t *order, *groups, *sizes, *firsts;
  for (int64_t** array : {&order, &groups, &sizes, &firsts}) DEPUTE_TRY(ctx.scratch(count, *array));
  std::iota(order, order + count, 0);
  if (options.sort) {
    std::sort(order, order + count, [&](int64_t a, int64_t b) {
      const auto [x, y] = std::mismatch(row(a), row(a + 1), row(b));
      return x == row(a + 1) ? a < b : *x < *y;
    });
  }
  const auto same = [&](int64_t a, int64_t b) { return a == b && !keys.is_nan(a); };
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (i == 0 || !std::equal(row(order[i]), row(order[i] + 1), row(order[i - 1]), same)) {
      firsts[found] = order[i] * whole.strides[dim];
      sizes[found++] = 0;
    }
    ++sizes[groups[order[i]] = found - 1];
  }

  Selection selection{whole.origin(), View(firsts, DType::kInt64, {})};
  for (int64_t d = 0; d < whole.rank(); ++d) {
    d == dim ? selection.append(found, 0, 1)
             : selection.append(whole.sizes[d], whole.strides[d], 0);
  }
  DEPUTE_TRY(read_selection(ctx, selection, selection.base.sizes, out));
  // Without a dim, an output that was not requested keeps the sizes that the model file declares.
  if (options.with_inverse || options.dim) {
    const Ints shape = options.dim ? Ints{count} : Ints(in.shape());
    DEPUTE_TRY(materialize(ctx, View(groups, DType::kInt64, shape), inverse));
  }
  if (!options.with_counts && !options.dim) return {};
  return materialize(ctx, View(sizes, DType::kInt64, Ints{found}), counts);
}

Status unique(Context& ctx, In in, Ignored /*sorted*/, bool with_inverse, bool with_counts,
              Tensor& out, Tensor& inverse, Tensor& counts) {
  return group(ctx, in, {{}, true, with_inverse, with_counts}, out, inverse, counts);
}
Status unique_dim(Context& ctx, In in, int64_t dim, Ignored /*sorted*/, bool with_inverse,
                  bool with_counts, Tensor& out, Tensor& inverse, Tensor& counts) {
  return group(ctx, in, {dim, true, with_inverse, with_counts}, out, inverse, counts);
}
Status unique_consecutive(Context& ctx, In in, bool with_inverse, bool with_counts,
                          std::optional<int64_t> dim, Tensor& out, Tensor& inverse,
                          Tensor& counts) {
  return group(ctx, in, {dim, false, with_inverse, with_counts}, out, inverse, counts);
}

Status histc(Context& ctx, In in, int64_t bins, double low, double high, Tensor& out) {
  DEPUTE_TRY(ctx.resize(out, Ints{bins}));
  Tensor values = in, counts;
  DEPUTE_TRY(cast_to(ctx, compute_type(in.type()), values));
  DEPUTE_TRY(scratch_tensor(ctx, DType::kInt64, out.shape(), counts));
  fill_view(ctx, counts, {});
  DEPUTE_TRY(with_compute_type<kFloats>(ctx, in.type(), [&](auto zero) -> Status {
    using T = decltype(zero);
    const Span<const T> items(values.as<T>(), values.numel());
    if (low == high && !items.empty()) {
      low = std::accumulate(items.begin(), items.end(), items[0], kMinimum);
      high = std::accumulate(items.begin(), items.end(), items[0], kMaximum);
    }
    if (low == high) --low, ++high;
    const T first = low, last = high;
    DEPUTE_CHECK(ctx, bins > 0 && first < last && std::isfinite(last - first), "cannot make ", bins,
                 " bins from ", low, " to ", high);
    for (T x : items) {
      if (!(x >= first && x <= last)) continue;
      const T place = (x - first) * bins / (last - first);
      ++counts.as<int64_t>()[place < bins ? std::min<int64_t>(place, bins - 1) : bins - 1];
    }
    return {};
  }));
  return copy_tensor(ctx, counts, out);
}

Status bincount(Context& ctx, In in, const Tensor* weights, int64_t min_length, Tensor& out) {
  View bins;
  DEPUTE_TRY(index_offsets(ctx, in, INT64_MAX, 1, Negatives::kRefused, bins));
  const int64_t* first = bins.first<int64_t>();
  const int64_t length = std::accumulate(first, first + in.numel(), min_length - 1, kMaximum) + 1;
  DEPUTE_TRY(ctx.resize(out, Ints{length}));
  fill_view(ctx, out, {});
  Selection selection{View(out).origin(), bins.origin()};
  selection.append(in.numel(), 0, 1);
  if (!weights) {
    const Element one(Scalar::of_int(1), out.type());
    return write_selection(ctx, selection, one.repeated({}), Combine::kAdd);
  }
  Tensor amounts = *weights;
  DEPUTE_TRY(cast_to(ctx, out.type(), amounts));
  return write_selection(ctx, selection, amounts, Combine::kAdd);
}

constexpr Kernel kKernels[] = {
    kernel<searchsorted>("aten::searchsorted.Tensor_out"),
    kernel<bucketize>("aten::bucketize.Tensor_out"),
    kernel<unique>("aten::_unique2.out"),
    kernel<unique_dim>("aten::unique_dim.out"),
    kernel<unique_consecutive>("aten::unique_consecutive.out"),
    kernel<histc>("aten::histc.out"),
    kernel<bincount>("aten::bincount.out"),
};

}  // namespace

Span<const Kernel> searching_kernels() { return kKernels; }

}  // namespace depute
