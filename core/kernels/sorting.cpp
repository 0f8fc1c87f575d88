// sort, topk, kthvalue, median and mode. Each handles one lane at a time: the elements along the
// sorted dim at one position of the other dims.
#include "kernels/support/keys.hpp"
#include "kernels/support/lanes.hpp"

namespace depute {
namespace {

struct Entry {
  int64_t key, index;
};
using Entries = Span<Entry>;

constexpr auto kByKey = [](const Entry& a, const Entry& b) { return a.key < b.key; };
constexpr auto kStably = [](const Entry& a, const Entry& b) {
  return a.key < b.key || (a.key == b.key && a.index < b.index);
};

struct Request {
  int64_t dim;
  bool descending;
  std::optional<int64_t> count;  // how many are kept, if not all
  bool keepdim = true;
};

// Reorders each lane with `arrange`, then writes its first `request.count` values and indices.
template <class Arrange>
Status pick(Context& ctx, In in, Request request, Arrange arrange, Tensor& values,
            Tensor& indices) {
  Lanes lanes;
  DEPUTE_TRY(lanes_along(ctx, in.shape(), request.dim, lanes));
  const Lanes kept = lanes.with_length(request.count.value_or(lanes.length));
  DEPUTE_CHECK(ctx, kept.length >= 0 && kept.length <= lanes.length, "cannot take ", kept.length,
               " of the ", lanes.length, " elements along dim ", request.dim);
  Ints shape = in.shape();
  if (in.rank > 0)
    shape = spliced(shape, request.dim, 1, request.keepdim ? Ints{kept.length} : Ints());
  DEPUTE_TRY(check_same_type(ctx, in, values));
  DEPUTE_TRY(check_int64(ctx, indices));
  DEPUTE_TRY(ctx.resize(values, shape));
  DEPUTE_TRY(ctx.resize(indices, shape));
  if (kept.length == 0 || lanes.count() == 0) return {};

  Keys keys;
  DEPUTE_TRY(keys.make(ctx, in, in.type()));
  Entry* buffers;
  DEPUTE_TRY(ctx.scratch(lanes.length * (lanes.count() > 1 ? ctx.threads() : 1), buffers));
  const auto body = [&](int64_t begin, int64_t end, size_t thread) {
    const Entries entries(buffers + thread * lanes.length, lanes.length);
    for (int64_t lane = begin; lane < end; ++lane) {
      const int64_t from = lanes.start(lane), to = kept.start(lane);
      for (int64_t i = 0; i < lanes.length; ++i) {
        const int64_t key = keys.items[from + i * lanes.inner];
        entries[i] = {request.descending ? ~key : key, i};
      }
      arrange(entries, keys);
      with_width(in.type(), [&](auto zero) {
        using W = decltype(zero);
        for (int64_t i = 0; i < kept.length; ++i) {
          values.as<W>()[to + i * lanes.inner] = in.as<W>()[from + entries[i].index * lanes.inner];
          indices.as<int64_t>()[to + i * lanes.inner] = entries[i].index;
        }
      });
    }
  };
  ctx.parallel_for(lanes.count(), grain_for(8 * lanes.length), body);
  return {};
}

// Unless `stable`, ties may come in any order. This and `topk` use the same algorithms as PyTorch,
// so that with the same C++ library, ties come in PyTorch's order.
Status sort_stable(Context& ctx, In in, std::optional<bool> stable, int64_t dim, bool descending,
                   Tensor& values, Tensor& indices) {
  // PyTorch sorts long vectors of integers with a radix sort, which is stable, so this must be too.
  const bool by_radix =
      in.rank == 1 && in.size(0) >= 32768 && is_integral(in.type()) && !descending;
  const auto arrange = [is_stable = by_radix || stable.value_or(false)](Entries e, const Keys&) {
    is_stable ? std::sort(e.begin(), e.end(), kStably) : std::sort(e.begin(), e.end(), kByKey);
  };
  return pick(ctx, in, {dim, descending, {}}, arrange, values, indices);
}
Status sort(Context& ctx, In in, int64_t dim, bool descending, Tensor& values, Tensor& indices) {
  return sort_stable(ctx, in, false, dim, descending, values, indices);
}

Status topk(Context& ctx, In in, int64_t k, int64_t dim, bool largest, bool sorted, Tensor& values,
            Tensor& indices) {
  const auto arrange = [=](Entries e, const Keys&) {
    Entry* last = e.begin() + k - 1;
    if (k <= static_cast<int64_t>(e.size()) / 64) {
      return std::partial_sort(e.begin(), last + 1, e.end(), kByKey);
    }
    std::nth_element(e.begin(), last, e.end(), kByKey);
    if (sorted) std::sort(e.begin(), last, kByKey);
  };
  return pick(ctx, in, {dim, largest, k}, arrange, values, indices);
}

void bring_to_front(Entries entries, int64_t rank) {
  std::nth_element(entries.begin(), entries.begin() + rank, entries.end(), kStably);
  entries[0] = entries[rank];
}

Status kthvalue(Context& ctx, In in, int64_t k, int64_t dim, bool keepdim, Tensor& values,
                Tensor& indices) {
  Lanes lanes;
  DEPUTE_TRY(lanes_along(ctx, in.shape(), dim, lanes));
  DEPUTE_CHECK(ctx, k >= 1 && k <= lanes.length, "k is ", k, ", but must be from 1 to ",
               lanes.length);
  const auto arrange = [=](Entries e, const Keys&) { bring_to_front(e, k - 1); };
  return pick(ctx, in, {dim, false, 1, keepdim}, arrange, values, indices);
}

// The median is the lower of the middle two. Any NaN makes the result NaN, unless `skip_nan`.
template <bool skip_nan>
Status median(Context& ctx, In in, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  const auto arrange = [](Entries e, const Keys& keys) {
    const int64_t numbers =
        std::count_if(e.begin(), e.end(), [&](Entry x) { return !keys.is_nan(x.key); });
    const int64_t size = e.size();
    if (numbers == 0) return bring_to_front(e, skip_nan ? (size - 1) / 2 : 0);
    bring_to_front(e, skip_nan || numbers == size ? (numbers - 1) / 2 : numbers);
  };
  return pick(ctx, in, {dim, false, 1, keepdim}, arrange, values, indices);
}

// The mode is the smallest of the most frequent values. Its index is that of any occurrence.
Status mode(Context& ctx, In in, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  const auto arrange = [](Entries e, const Keys& keys) {
    std::sort(e.begin(), e.end(), kByKey);
    size_t best = 0, longest = 0;
    for (size_t i = 0, run = 0; i < e.size(); ++i) {
      run = i > 0 && e[i].key == e[i - 1].key && !keys.is_nan(e[i].key) ? run + 1 : 1;
      if (run > longest) longest = run, best = i;
    }
    e[0] = e[best];
  };
  return pick(ctx, in, {dim, false, 1, keepdim}, arrange, values, indices);
}

constexpr Kernel kKernels[] = {
    kernel<sort>("aten::sort.values"),
    kernel<sort_stable>("aten::sort.values_stable"),
    kernel<topk>("aten::topk.values"),
    kernel<kthvalue>("aten::kthvalue.values"),
    kernel<median<false>>("aten::median.dim_values"),
    kernel<median<true>>("aten::nanmedian.dim_values"),
    kernel<mode>("aten::mode.values"),
};

}  // namespace

Span<const Kernel> sorting_kernels() { return kKernels; }

}  // namespace depute
