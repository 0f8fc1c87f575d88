// The copying variants of PyTorch's view ops (slice_copy), and their inverses (slice_scatter).
#include "kernels/support/view.hpp"

namespace depute {
namespace {

using MaybeInt = std::optional<int64_t>;

Status wrap_existing_dim(Context& ctx, int64_t& dim, const View& view) {
  DEPUTE_CHECK(ctx, view.rank() > 0, "a 0-d tensor has no dim ", dim);
  return wrap_dim(ctx, dim, view.rank());
}

// Each function below turns a dense view into the view that PyTorch's op of the same name gives.

Status slice(Context& ctx, View& view, int64_t dim, MaybeInt start, MaybeInt end, int64_t step) {
  DEPUTE_TRY(wrap_existing_dim(ctx, dim, view));
  DEPUTE_CHECK(ctx, step > 0, "the step is ", step, ", but must be positive");
  const int64_t size = view.sizes[dim];
  const auto bound = [=](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  const int64_t first = bound(start.value_or(0)), span = bound(end.value_or(size)) - first;
  view.narrow(dim, first, span > 0 ? (span - 1) / step + 1 : 0, step);
  return {};
}

Status narrow(Context& ctx, View& view, int64_t dim, int64_t start, int64_t length) {
  DEPUTE_TRY(wrap_existing_dim(ctx, dim, view));
  const int64_t size = view.sizes[dim], first = start < 0 ? start + size : start;
  DEPUTE_CHECK(ctx, first >= 0 && length >= 0 && length <= size - first, length, " elements from ",
               start, " are out of range for dim ", dim, " of ", Sizes(view.sizes));
  view.narrow(dim, first, length);
  return {};
}

Status select(Context& ctx, View& view, int64_t dim, int64_t index) {
  DEPUTE_TRY(wrap_existing_dim(ctx, dim, view));
  const int64_t size = view.sizes[dim];
  DEPUTE_CHECK(ctx, index >= -size && index < size, "index ", index, " is out of range for dim ",
               dim, " of ", Sizes(view.sizes));
  view.select(dim, index < 0 ? index + size : index);
  return {};
}

Status diagonal(Context& ctx, View& view, int64_t offset, int64_t rows, int64_t columns) {
  DEPUTE_TRY(wrap_existing_dim(ctx, rows, view));
  DEPUTE_TRY(wrap_existing_dim(ctx, columns, view));
  DEPUTE_CHECK(ctx, rows != columns, "a diagonal needs two dims, but both are ", rows);
  offset = std::clamp(offset, -view.sizes[rows], view.sizes[columns]);
  const int64_t down = std::max<int64_t>(-offset, 0), right = std::max<int64_t>(offset, 0);
  view.append(std::min(view.sizes[rows] - down, view.sizes[columns] - right),
              view.strides[rows] + view.strides[columns]);
  if (rows < columns) {
    view.select(columns, right).select(rows, down);
  } else {
    view.select(rows, down).select(columns, right);
  }
  return {};
}

Status as_strided(Context& ctx, View& view, const Ints& sizes, const Ints& strides,
                  MaybeInt offset) {
  const int64_t count = product(view.sizes);
  int64_t last = view.offset = offset.value_or(0);
  bool valid = sizes.size() == strides.size() && sizes.size() <= kMaxRank && last >= 0;
  bool empty = false;
  for (size_t d = 0; valid && d < sizes.size(); ++d) {
    int64_t reach;
    empty |= sizes[d] == 0;
    valid = sizes[d] >= 0 && strides[d] >= 0 &&
            !__builtin_mul_overflow(sizes[d] - 1, strides[d], &reach) &&
            !__builtin_add_overflow(last, reach, &last);
  }
  DEPUTE_CHECK(ctx, valid && (empty || last < count), "the sizes ", Sizes(sizes), ", strides ",
               Sizes(strides), " and offset ", view.offset, " do not fit in ", count, " elements");
  view.sizes = sizes;
  view.strides = strides;
  return {};
}

Status unfold(Context& ctx, View& view, int64_t dim, int64_t size, int64_t step) {
  DEPUTE_TRY(wrap_dim(ctx, dim, view.rank()));
  const int64_t length = view.rank() ? view.sizes[dim] : 1;
  DEPUTE_CHECK(ctx, size >= 0 && size <= length && step > 0, "cannot take windows of ", size,
               " in steps of ", step, " from ", length, " elements");
  view.append(size, view.rank() ? view.strides[dim] : 1);
  if (view.rank() > 1) view.narrow(dim, 0, (length - size) / step + 1, step);
  return {};
}

Status permute(Context& ctx, View& view, const Ints& dims) {
  DEPUTE_CHECK(ctx, dims.size() == view.sizes.size(), "cannot permute ", Sizes(view.sizes), " by ",
               Sizes(dims));
  DEPUTE_TRY(DimSet().add(ctx, dims, view.rank()));
  View permuted = view.origin();
  for (int64_t dim : dims) {
    if (dim < 0) dim += view.rank();
    permuted.append(view.sizes[dim], view.strides[dim]);
  }
  view = permuted;
  return {};
}

Status transpose(Context& ctx, View& view, int64_t a, int64_t b) {
  DEPUTE_TRY(wrap_dim(ctx, a, view.rank()));
  DEPUTE_TRY(wrap_dim(ctx, b, view.rank()));
  if (a == b) return {};
  std::swap(view.sizes[a], view.sizes[b]);
  std::swap(view.strides[a], view.strides[b]);
  return {};
}
Status transpose_matrix(Context& ctx, View& view) { return transpose(ctx, view, 0, -1); }

Status expand(Context& ctx, View& view, const Ints& sizes, Ignored /*implicit*/) {
  Ints shape = sizes;
  for (size_t back = 1; back <= std::min(shape.size(), view.sizes.size()); ++back) {
    int64_t& size = shape[shape.size() - back];
    if (size == -1) size = view.sizes[view.rank() - back];
  }
  return view.expand(ctx, shape);
}

Status flip(Context& ctx, View& view, const Ints& dims) {
  DimSet flipped;
  DEPUTE_TRY(flipped.add(ctx, dims, view.rank()));
  for (int64_t d = 0; d < view.rank(); ++d) {
    if (flipped.has(d)) view.narrow(d, view.sizes[d] - 1, view.sizes[d], -1);
  }
  return {};
}

Status unsqueeze(Context& ctx, View& view, int64_t dim) {
  DEPUTE_TRY(wrap_dim(ctx, dim, view.rank() + 1));
  view = View(view.data, view.type, spliced(view.sizes, dim, 0, Ints{1}));
  return {};
}

Status squeeze_dims(Context& ctx, View& view, const Ints& dims) {
  DimSet squeezed;
  DEPUTE_TRY(squeezed.add(ctx, dims, view.rank()));
  for (int64_t d = view.rank() - 1; d >= 0; --d) {
    if (squeezed.has(d) && view.sizes[d] == 1) view.select(d, 0);
  }
  return {};
}
Status squeeze(Context& ctx, View& view, int64_t dim) { return squeeze_dims(ctx, view, {dim}); }

// Makes two kernels from a view function: `copy` reads through the view, and `scatter` writes.
template <auto function>
struct Through;
template <class... P, Status (*function)(Context&, View&, P...)>
struct Through<function> {
  static Status copy(Context& ctx, In in, P... parameters, Tensor& out) {
    View view(in);
    DEPUTE_TRY(function(ctx, view, parameters...));
    return materialize(ctx, view, out);
  }
  static Status scatter(Context& ctx, In self, In source, P... parameters, Tensor& out) {
    Tensor converted = source;
    DEPUTE_TRY(cast_to(ctx, out.type(), converted));
    DEPUTE_TRY(copy_tensor(ctx, self, out));
    View view(out);
    DEPUTE_TRY(function(ctx, view, parameters...));
    return assign(ctx, view, converted);
  }
};

Status reshape(Context& ctx, In in, const Ints& sizes, Tensor& out) {
  Ints shape = sizes;
  const int64_t known = -product(sizes);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == -1 && known > 0) shape[d] = in.numel() / known;
  }
  return materialize(ctx, in, shape, out);
}

// Copies the bytes of `in` to `out`, which has another dtype and the sizes `shape`.
Status reinterpret(Context& ctx, In in, Sizes shape, Tensor& out) {
  DEPUTE_TRY(ctx.resize(out, shape));
  DEPUTE_CHECK(ctx, in.nbytes() == out.nbytes(), "cannot view ", in.type(), in.shape(), " as ",
               out.type(), shape);
  convert_all(ctx, in.data, DType::kUInt8, out.data, DType::kUInt8, in.nbytes());
  return {};
}
Status view_dtype(Context& ctx, In in, Ignored /*dtype*/, Tensor& out) {
  Ints shape = in.shape();
  if (in.rank > 0) {
    shape[in.rank - 1] = shape.back() * element_size(in.type()) / element_size(out.type());
  }
  return reinterpret(ctx, in, shape, out);
}
Status view_as_real(Context& ctx, In in, Tensor& out) {
  return reinterpret(ctx, in, spliced(in.shape(), in.rank, 0, Ints{2}), out);
}
Status view_as_complex(Context& ctx, In in, Tensor& out) {
  return reinterpret(ctx, in, in.shape().first(std::max<int32_t>(in.rank - 1, 0)), out);
}

Status split_with_sizes(Context& ctx, In in, List<int64_t> lengths, int64_t dim,
                        List<Tensor&> outs) {
  DEPUTE_TRY(wrap_existing_dim(ctx, dim, in));
  DEPUTE_CHECK(ctx, lengths.size() == outs.size(), "there are ", lengths.size(), " sizes for ",
               outs.size(), " outputs");
  int64_t start = 0;
  for (size_t i = 0; i < outs.size(); start += lengths[i++]) {
    DEPUTE_TRY(Through<narrow>::copy(ctx, in, dim, start, lengths[i], outs[i]));
  }
  DEPUTE_CHECK(ctx, start == in.size(dim), "the sizes add up to ", start, ", but dim ", dim,
               " has ", in.size(dim), " elements");
  return {};
}

Status split(Context& ctx, In in, int64_t length, int64_t dim, List<Tensor&> outs) {
  DEPUTE_TRY(wrap_existing_dim(ctx, dim, in));
  int64_t start = 0;
  for (Tensor& out : outs) {
    const int64_t taken = std::min(length, in.size(dim) - start);
    DEPUTE_TRY(Through<narrow>::copy(ctx, in, dim, start, taken, out));
    start += taken;
  }
  DEPUTE_CHECK(ctx, start == in.size(dim), outs.size(), " chunks of ", length, " do not cover dim ",
               dim, " of ", in.shape());
  return {};
}

Status unbind(Context& ctx, In in, int64_t dim, List<Tensor&> outs) {
  DEPUTE_TRY(wrap_existing_dim(ctx, dim, in));
  DEPUTE_CHECK(ctx, in.size(dim) == static_cast<int64_t>(outs.size()), "there are ", outs.size(),
               " outputs for dim ", dim, " of ", in.shape());
  for (size_t i = 0; i < outs.size(); ++i) {
    DEPUTE_TRY(Through<select>::copy(ctx, in, dim, i, outs[i]));
  }
  return {};
}

constexpr Kernel kKernels[] = {
    kernel<Through<as_strided>::copy>("aten::as_strided_copy.out", kComplex),
    kernel<Through<diagonal>::copy>("aten::diagonal_copy.out", kComplex),
    kernel<Through<expand>::copy>("aten::expand_copy.out", kComplex),
    kernel<Through<flip>::copy>("aten::flip.out", kComplex),
    kernel<Through<narrow>::copy>("aten::narrow_copy.out", kComplex),
    kernel<Through<permute>::copy>("aten::permute_copy.out", kComplex),
    kernel<Through<select>::copy>("aten::select_copy.int_out", kComplex),
    kernel<Through<slice>::copy>("aten::slice_copy.Tensor_out", kComplex),
    kernel<Through<squeeze>::copy>("aten::squeeze_copy.dim_out", kComplex),
    kernel<Through<squeeze_dims>::copy>("aten::squeeze_copy.dims_out", kComplex),
    kernel<Through<transpose_matrix>::copy>("aten::t_copy.out", kComplex),
    kernel<Through<transpose>::copy>("aten::transpose_copy.int_out", kComplex),
    kernel<Through<unfold>::copy>("aten::unfold_copy.out", kComplex),
    kernel<Through<unsqueeze>::copy>("aten::unsqueeze_copy.out", kComplex),
    kernel<Through<as_strided>::scatter>("aten::as_strided_scatter.out", kInPlace | kComplex),
    kernel<Through<diagonal>::scatter>("aten::diagonal_scatter.out", kInPlace | kComplex),
    kernel<Through<select>::scatter>("aten::select_scatter.out", kInPlace | kComplex),
    kernel<Through<slice>::scatter>("aten::slice_scatter.out", kInPlace | kComplex),
    kernel<reshape>("aten::view_copy.out", kComplex),
    kernel<view_dtype>("aten::view_copy.dtype_out", kComplex),
    kernel<view_as_real>("aten::view_as_real_copy.out", kComplex),
    kernel<view_as_complex>("aten::view_as_complex_copy.out", kComplex),
    kernel<split>("aten::split_copy.Tensor_out", kComplex),
    kernel<split_with_sizes>("aten::split_with_sizes_copy.out", kComplex),
    kernel<unbind>("aten::unbind_copy.int_out", kComplex),
};

}  // namespace

Span<const Kernel> views_kernels() { return kKernels; }

}  // namespace depute
