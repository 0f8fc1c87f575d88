// Indexing ops: index, gather, scatter, index_put, masked_select and the like. Each builds a
// Selection, the set of elements that its indices pick, and then reads or writes that.
#include "kernels/support/elementwise.hpp"
#include "kernels/support/selection.hpp"
#include "kernels/support/walk.hpp"

namespace depute {
namespace {

using Indices = List<const Tensor*>;

View view_1d(In tensor) { return {tensor.data, tensor.type(), at_least_1d(tensor.shape())}; }

// Adds `more` to `total`, broadcasting the two together.
Status add_offsets(Context& ctx, View& total, View more) {
  Ints shape = total.sizes;
  DEPUTE_TRY(broadcast_with(ctx, shape, more.sizes));
  DEPUTE_TRY(total.expand(ctx, shape));
  DEPUTE_TRY(more.expand(ctx, shape));
  Walk<2> walk;
  for (size_t d = 0; d < shape.size(); ++d) {
    int64_t count;
    DEPUTE_CHECK(ctx, !__builtin_mul_overflow(walk.count(), shape[d], &count),
                 "the indices select too much: ", Sizes(shape));
    walk.add(shape[d], {total.strides[d], more.strides[d]});
  }
  int64_t* sums;
  DEPUTE_TRY(ctx.scratch(walk.count(), sums));
  const int64_t *a = total.first<int64_t>(), *b = more.first<int64_t>();
  const auto strides = walk.inner().strides;
  total = View(sums, DType::kInt64, shape);
  walk.runs(0, walk.count(), [&](Walk<2>::Offsets at, int64_t length) {
    for (int64_t i = 0; i < length; ++i)
      *sums++ = a[at[0] + i * strides[0]] + b[at[1] + i * strides[1]];
  });
  return {};
}

// NumPy's advanced indexing. In the result, the dims of the indices replace the indexed dims, or
// come first if the indexed dims are not adjacent.
Status select_advanced(Context& ctx, In self, Indices indices, Selection& selection) {
  const View whole(self);
  View offsets;
  uint64_t chosen = 0;
  int64_t dim = 0, place = -1, last_end = -1;
  for (const Tensor* index : indices) {
    const bool is_mask = index && (index->type() == DType::kBool || index->type() == DType::kUInt8);
    const int64_t covered = is_mask ? index->rank : 1;
    DEPUTE_CHECK(ctx, dim + covered <= self.rank, "too many indices for the sizes ", self.shape());
    if (index) {
      View index_view;
      if (is_mask) {
        DEPUTE_CHECK(ctx, index->shape() == self.shape().from(dim).first(covered), "a mask of ",
                     index->shape(), " does not match ", self.shape(), " at dim ", dim);
        DEPUTE_TRY(
            mask_offsets(ctx, *index, covered ? whole.strides[dim + covered - 1] : 0, index_view));
      } else {
        DEPUTE_TRY(index_offsets(ctx, *index, self.size(dim), whole.strides[dim],
                                 Negatives::kFromTheEnd, index_view));
      }
      if (place < 0) {
        offsets = index_view;
        place = dim;
      } else {
        DEPUTE_TRY(add_offsets(ctx, offsets, index_view));
        if (dim != last_end) place = 0;
      }
      chosen |= ((uint64_t{1} << covered) - 1) << dim;
      last_end = dim + covered;
    }
    dim += covered;
  }
  DEPUTE_CHECK(ctx, place >= 0, "at least one index must be given");

  selection = {whole.origin(), offsets.origin()};
  for (dim = 0; dim <= self.rank; ++dim) {
    for (int64_t d = 0; dim == place && d < offsets.rank(); ++d) {
      selection.append(offsets.sizes[d], 0, offsets.strides[d]);
    }
    if (dim < self.rank && !DimSet(chosen).has(dim)) {
      selection.append(whole.sizes[dim], whole.strides[dim], 0);
    }
  }
  return {};
}

// Selects whole slices along `dim`, as index_select does. `index_shape` replaces that dim.
Status select_slices(Context& ctx, In self, int64_t dim, In index, Sizes index_shape,
                     Negatives negatives, Selection& selection) {
  const View whole = view_1d(self);
  DEPUTE_TRY(wrap_dim(ctx, dim, self.rank));
  View offsets;
  DEPUTE_TRY(index_offsets(ctx, index, whole.sizes[dim], whole.strides[dim], negatives, offsets));
  offsets = View(offsets.data, offsets.type, index_shape);
  selection = {whole.origin(), offsets.origin()};
  for (int64_t d = 0; d < whole.rank(); ++d) {
    if (d != dim) selection.append(whole.sizes[d], whole.strides[d], 0);
    for (int64_t i = 0; d == dim && i < offsets.rank(); ++i) {
      selection.append(offsets.sizes[i], 0, offsets.strides[i]);
    }
  }
  return {};
}
Status select_slices(Context& ctx, In self, int64_t dim, In index, Selection& selection,
                     Negatives negatives = Negatives::kRefused) {
  DEPUTE_CHECK(ctx, index.rank <= 1, "the index must be a vector, not ", index.shape());
  return select_slices(ctx, self, dim, index, Ints{index.numel()}, negatives, selection);
}

// Selects as gather does: each element of `index` replaces its own coordinate along `dim`.
Status select_elements(Context& ctx, In self, int64_t dim, In index, Selection& selection) {
  const View whole = view_1d(self);
  DEPUTE_TRY(wrap_dim(ctx, dim, self.rank));
  View offsets;
  DEPUTE_TRY(index_offsets(ctx, index, whole.sizes[dim], whole.strides[dim], Negatives::kRefused,
                           offsets));
  offsets = View(offsets.data, offsets.type, at_least_1d(index.shape()));
  selection = {whole.origin(), offsets.origin()};
  const bool empty = index.numel() == 0;
  for (int64_t d = 0; d < offsets.rank(); ++d) {
    DEPUTE_CHECK(
        ctx,
        empty ||
            (offsets.rank() == whole.rank() && (d == dim || offsets.sizes[d] <= whole.sizes[d])),
        "an index of ", index.shape(), " does not fit in ", self.shape(), " apart from dim ", dim);
    selection.append(offsets.sizes[d], empty || d == dim ? 0 : whole.strides[d],
                     offsets.strides[d]);
  }
  return {};
}

Status index(Context& ctx, In self, Indices indices, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(select_advanced(ctx, self, indices, selection));
  return read_selection(ctx, selection, selection.base.sizes, out);
}

Status index_select(Context& ctx, In self, int64_t dim, In index, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(select_slices(ctx, self, dim, index, selection));
  DEPUTE_CHECK(ctx, self.rank > 0 || index.numel() == 1, "a 0-d tensor takes one index, not ",
               index.numel());
  return read_selection(ctx, selection, Sizes(selection.base.sizes).first(self.rank), out);
}

Status embedding(Context& ctx, In weight, In indices, Ignored /*padding*/, Ignored /*scale*/,
                 Ignored /*sparse*/, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(
      select_slices(ctx, weight, 0, indices, indices.shape(), Negatives::kRefused, selection));
  return read_selection(ctx, selection, selection.base.sizes, out);
}

Status gather(Context& ctx, In self, int64_t dim, In index, Ignored /*sparse*/, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(select_elements(ctx, self, dim, index, selection));
  return read_selection(ctx, selection, index.shape(), out);
}

Status index_put(Context& ctx, In self, Indices indices, In values, bool accumulate, Tensor& out) {
  Tensor source = values;
  DEPUTE_TRY(cast_to(ctx, out.type(), source));
  Selection selection;
  DEPUTE_TRY(copy_tensor(ctx, self, out));
  DEPUTE_TRY(select_advanced(ctx, out, indices, selection));
  View view(source);
  while (view.rank() > selection.base.rank() && view.sizes[0] == 1) view.select(0, 0);
  return write_selection(ctx, selection, view, accumulate ? Combine::kAdd : Combine::kAssign);
}
Status index_put_in_place(Context& ctx, Tensor& self, Indices indices, In values, bool accumulate) {
  return index_put(ctx, self, indices, values, accumulate, self);
}

Status index_copy(Context& ctx, In self, int64_t dim, In index, In source, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(copy_tensor(ctx, self, out));
  DEPUTE_TRY(select_slices(ctx, out, dim, index, selection));
  return write_selection(ctx, selection, source, Combine::kAssign);
}

Status index_fill(Context& ctx, In self, int64_t dim, In index, Scalar value, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(copy_tensor(ctx, self, out));
  DEPUTE_TRY(select_slices(ctx, out, dim, index, selection, Negatives::kFromTheEnd));
  return write_selection(ctx, selection, Element(value, out.type()).repeated({}), Combine::kAssign);
}

bool is_16_bit_float(In x) { return x.type() == DType::kFloat16 || x.type() == DType::kBFloat16; }

// Calls `run(self, source, out)` in float32. A running sum in bfloat16 would stop growing at 256.
template <class Run>
Status in_float32(Context& ctx, Tensor self, Tensor source, Tensor& out, const Run& run) {
  Tensor wide;
  DEPUTE_TRY(ctx.resize(out, self.shape()));
  DEPUTE_TRY(cast_to(ctx, DType::kFloat32, self));
  DEPUTE_TRY(cast_to(ctx, DType::kFloat32, source));
  DEPUTE_TRY(scratch_tensor(ctx, DType::kFloat32, self.shape(), wide));
  DEPUTE_TRY(run(self, source, wide));
  convert(wide.data, wide.type(), out.data, out.type(), out.numel());
  return {};
}

Status index_add(Context& ctx, In self, int64_t dim, In index, In given, Scalar alpha,
                 Tensor& out) {
  // In the other cases, PyTorch rounds after each addition too.
  const int64_t rank = self.shape().size();
  const bool is_outer_dim = dim == 0 || dim == -rank || dim == -1 || dim == rank - 1;
  if (is_16_bit_float(self) && rank > 1 && is_outer_dim && alpha.real == 1 &&
      index.type() == DType::kInt64) {
    return in_float32(ctx, self, given, out, [&](In x, In source, Tensor& wide) {
      return index_add(ctx, x, dim, index, source, alpha, wide);
    });
  }
  Tensor source = given;
  if (alpha.real != 1) {
    DEPUTE_TRY(scratch_tensor(ctx, given.type(), given.shape(), source));
    DEPUTE_TRY(map<kNumbers>(ctx, source, [](auto x, auto y) { return x * y; }, given, alpha));
  }
  Selection selection;
  DEPUTE_TRY(copy_tensor(ctx, self, out));
  DEPUTE_TRY(select_slices(ctx, out, dim, index, selection));
  return write_selection(ctx, selection, source, Combine::kAdd);
}

Status scatter_view(Context& ctx, In self, int64_t dim, In index, View source, Combine combine,
                    bool include_self, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(copy_tensor(ctx, self, out));
  DEPUTE_TRY(select_elements(ctx, out, dim, index, selection));
  if (index.numel() == 0) return {};
  const Ints& shape = selection.base.sizes;
  for (size_t d = 0; d < shape.size(); ++d) {
    DEPUTE_CHECK(ctx, source.sizes.size() == shape.size() && shape[d] <= source.sizes[d],
                 "an index of ", index.shape(), " does not fit in a source of ",
                 Sizes(source.sizes));
    source.narrow(d, 0, shape[d]);
  }
  if (!include_self) {
    // First reset the selected elements to the identity, or for max and min to a source value.
    const Element neutral(Scalar::of_int(combine == Combine::kMultiply), out.type());
    const bool is_extreme = combine == Combine::kMax || combine == Combine::kMin;
    DEPUTE_TRY(write_selection(ctx, selection, is_extreme ? source : neutral.repeated({}),
                               Combine::kAssign));
  }
  return write_selection(ctx, selection, source, combine);
}

template <Combine combine>
Status scatter(Context& ctx, In self, int64_t dim, In index, In source, Tensor& out) {
  if (combine != Combine::kAssign && is_16_bit_float(self)) {
    return in_float32(ctx, self, source, out, [&](In x, In values, Tensor& wide) {
      return scatter<combine>(ctx, x, dim, index, values, wide);
    });
  }
  return scatter_view(ctx, self, dim, index, view_1d(source), combine, true, out);
}

Status scatter_value(Context& ctx, In self, int64_t dim, In index, Scalar value, Tensor& out) {
  const Element element(value, out.type());
  return scatter_view(ctx, self, dim, index, element.repeated(at_least_1d(index.shape())),
                      Combine::kAssign, true, out);
}

Status scatter_reduce(Context& ctx, In self, int64_t dim, In index, In source,
                      std::string_view reduce, bool include_self, Tensor& out) {
  if (is_16_bit_float(self)) {
    return in_float32(ctx, self, source, out, [&](In x, In values, Tensor& wide) {
      return scatter_reduce(ctx, x, dim, index, values, reduce, include_self, wide);
    });
  }
  const bool is_mean = reduce == "mean";
  const Combine combine = reduce == "sum" || is_mean ? Combine::kAdd
                          : reduce == "prod"         ? Combine::kMultiply
                          : reduce == "amax"         ? Combine::kMax
                                                     : Combine::kMin;
  DEPUTE_CHECK(ctx, combine != Combine::kMin || reduce == "amin", "the reduction is ", reduce,
               ", not sum, prod, mean, amax or amin");
  DEPUTE_TRY(scatter_view(ctx, self, dim, index, view_1d(source), combine, include_self, out));
  if (!is_mean) return {};

  Tensor counts;
  DEPUTE_TRY(scratch_tensor(ctx, DType::kInt64, out.shape(), counts));
  fill_view(ctx, counts, Scalar::of_int(include_self));
  Selection selection;
  DEPUTE_TRY(select_elements(ctx, counts, dim, index, selection));
  const Element one(Scalar::of_int(1), DType::kInt64);
  DEPUTE_TRY(write_selection(ctx, selection, one.repeated({}), Combine::kAdd));
  const auto average = [](auto sum, auto count) {
    if (count <= 1) return sum;
    if constexpr (kIsInteger<decltype(sum)>) return sum / count - (sum % count < 0);
    return sum / count;
  };
  return map_as<kReals>(ctx, compute_type(out.type()), out, average, out, counts);
}

// Selects the elements of `self` where `mask` is set, in order. The two broadcast together.
Status select_masked(Context& ctx, In self, In mask, Selection& selection) {
  Ints shape = self.shape();
  DEPUTE_TRY(broadcast_with(ctx, shape, mask.shape()));
  Tensor tensors[] = {self, mask};
  for (Tensor& tensor : tensors) DEPUTE_TRY(expand_to(ctx, shape, tensor));
  View offsets;
  DEPUTE_TRY(mask_offsets(ctx, tensors[1], 1, offsets));
  selection = {View(tensors[0]).origin(), offsets.origin()};
  selection.append(offsets.sizes[0], 0, 1);
  return {};
}

Status masked_select(Context& ctx, In self, In mask, Tensor& out) {
  Selection selection;
  DEPUTE_TRY(select_masked(ctx, self, mask, selection));
  return read_selection(ctx, selection, selection.base.sizes, out);
}

Status masked_scatter(Context& ctx, In self, In mask, In source, Tensor& out) {
  Ints shape = self.shape();
  DEPUTE_TRY(broadcast_with(ctx, shape, mask.shape()));
  View whole(self);
  DEPUTE_TRY(whole.expand(ctx, shape));
  DEPUTE_TRY(materialize(ctx, whole, out));
  Selection selection;
  DEPUTE_TRY(select_masked(ctx, out, mask, selection));
  const int64_t count = selection.base.sizes[0];
  DEPUTE_CHECK(ctx, count <= source.numel(), "the mask selects ", count,
               " elements, but the source has ", source.numel());
  return write_selection(ctx, selection, View(source.data, source.type(), Ints{count}),
                         Combine::kAssign);
}

// Writes the coordinates of the nonzero elements. A `limit` cuts or pads them to that many rows.
Status write_nonzero(Context& ctx, In in, std::optional<int64_t> limit, int64_t filler,
                     Tensor& out) {
  View found;
  DEPUTE_TRY(mask_offsets(ctx, in, 1, found));
  const int64_t rows = limit.value_or(found.sizes[0]);
  DEPUTE_TRY(check_int64(ctx, out));
  DEPUTE_TRY(ctx.resize(out, Ints{rows, in.rank}));
  for (int64_t row = 0; in.rank > 0 && row < rows; ++row) {
    int64_t* position = out.as<int64_t>() + row * in.rank;
    if (row >= found.sizes[0]) {
      std::fill_n(position, in.rank, filler);
      continue;
    }
    int64_t flat = found.first<int64_t>()[row];
    for (int64_t d = in.rank - 1; d > 0; flat /= in.size(d--)) position[d] = flat % in.size(d);
    position[0] = flat;
  }
  return {};
}
Status nonzero(Context& ctx, In in, Tensor& out) { return write_nonzero(ctx, in, {}, 0, out); }
Status nonzero_static(Context& ctx, In in, int64_t size, int64_t filler, Tensor& out) {
  return write_nonzero(ctx, in, size, filler, out);
}

Status repeat_interleave(Context& ctx, In given, std::optional<int64_t> expected, Tensor& out) {
  Tensor repeats = given;
  DEPUTE_TRY(cast_to(ctx, DType::kInt64, repeats));
  const Span<const int64_t> counts(repeats.as<int64_t>(), repeats.numel());
  int64_t total = 0;
  for (int64_t count : counts) {
    DEPUTE_CHECK(ctx, count >= 0 && !__builtin_add_overflow(total, count, &total),
                 "cannot repeat an element ", count, " times");
  }
  DEPUTE_CHECK(ctx, expected.value_or(total) == total, "the repeats add up to ", total,
               ", but output_size is ", *expected);
  DEPUTE_TRY(ctx.resize(out, Ints{total}));
  int64_t* indices;
  DEPUTE_TRY(ctx.scratch(total, indices));
  int64_t* next = indices;
  for (size_t i = 0; i < counts.size(); ++i) next = std::fill_n(next, counts[i], i);
  convert(indices, DType::kInt64, out.data, out.type(), total);
  return {};
}

constexpr Kernel kKernels[] = {
    kernel<index>("aten::index.Tensor_out", kComplex),
    kernel<index_select>("aten::index_select.out", kComplex),
    kernel<embedding>("aten::embedding.out", kComplex),
    kernel<gather>("aten::gather.out", kComplex),
    kernel<index_put>("aten::index_put.out", kInPlace | kComplex),
    kernel<index_put_in_place>("aten::index_put_", kComplex),
    kernel<index_copy>("aten::index_copy.out", kInPlace | kComplex),
    kernel<index_fill>("aten::index_fill.int_Scalar_out", kInPlace | kComplex),
    kernel<index_add>("aten::index_add.out", kInPlace | kComplex),
    kernel<scatter<Combine::kAssign>>("aten::scatter.src_out", kInPlace | kComplex),
    kernel<scatter<Combine::kAdd>>("aten::scatter_add.out", kInPlace | kComplex),
    kernel<scatter_value>("aten::scatter.value_out", kInPlace | kComplex),
    kernel<scatter_reduce>("aten::scatter_reduce.two_out", kInPlace),
    kernel<masked_select>("aten::masked_select.out", kComplex),
    kernel<masked_scatter>("aten::masked_scatter.out", kInPlace | kComplex),
    kernel<nonzero>("aten::nonzero.out", kComplex),
    kernel<nonzero_static>("aten::nonzero_static.out", kComplex),
    kernel<repeat_interleave>("aten::repeat_interleave.Tensor_out"),
};

}  // namespace

Span<const Kernel> indexing_kernels() { return kKernels; }

}  // namespace depute
