// Kernels that build a tensor from parts of others: cat, stack, repeat, roll, pads and shuffles.
#include "kernels/support/view.hpp"

namespace depute {
namespace {

Status put_converted(Context& ctx, const View& to, Tensor from) {
  DEPUTE_TRY(cast_to(ctx, to.type, from));
  return assign(ctx, to, from);
}

// PyTorch's cat ignores an input of shape [0], whatever the shapes of the others.
bool is_skipped(In input) { return input.rank == 1 && input.size(0) == 0; }

Status cat(Context& ctx, List<In> inputs, int64_t dim, Tensor& out) {
  Ints shape;
  for (In input : inputs) {
    if (is_skipped(input)) continue;
    DEPUTE_CHECK(ctx, input.rank > 0 && input.rank == out.rank, "cannot join ", input.shape(),
                 " into a tensor of ", out.rank, " dims");
    DEPUTE_TRY(wrap_dim(ctx, dim, input.rank));
    if (shape.empty()) {
      shape = input.shape();
    } else {
      DEPUTE_CHECK(ctx, !__builtin_add_overflow(shape[dim], input.size(dim), &shape[dim]),
                   "the result is too large");
    }
  }
  DEPUTE_TRY(ctx.resize(out, shape.empty() ? Ints{0} : shape));
  int64_t start = 0;
  for (In input : inputs) {
    if (is_skipped(input)) continue;
    DEPUTE_TRY(put_converted(ctx, View(out).narrow(dim, start, input.size(dim)), input));
    start += input.size(dim);
  }
  return {};
}

Status stack(Context& ctx, List<In> inputs, int64_t dim, Tensor& out) {
  DEPUTE_CHECK(ctx, !inputs.empty(), "there are no tensors to stack");
  DEPUTE_TRY(wrap_dim(ctx, dim, inputs[0].rank + 1));
  const int64_t count = inputs.size();
  DEPUTE_TRY(ctx.resize(out, spliced(inputs[0].shape(), dim, 0, Ints{count})));
  for (int64_t i = 0; i < count; ++i) {
    DEPUTE_TRY(put_converted(ctx, View(out).select(dim, i), inputs[i]));
  }
  return {};
}

Status repeat(Context& ctx, In in, const Ints& repeats, Tensor& out) {
  const int64_t added = static_cast<int64_t>(repeats.size()) - in.rank;
  const View source(in);
  View tiled = source.origin();
  Ints shape = repeats;
  bool valid = added >= 0;
  for (int64_t d = -added; valid && d < in.rank; ++d) {
    const int64_t times = repeats[d + added], size = d < 0 ? 1 : in.size(d);
    valid = times >= 0 && !__builtin_mul_overflow(times, size, &shape[d + added]);
    tiled.append(times, 0).append(size, d < 0 ? 0 : source.strides[d]);
  }
  DEPUTE_CHECK(ctx, valid, "cannot repeat ", in.shape(), " by ", Sizes(repeats));
  return materialize(ctx, tiled, shape, out);
}

// Copies `from` to `to`, rolled by `shifts`. It recurses over the dims, and copies each shifted dim
// in two parts: the part that wraps around, and the rest.
void copy_rolled(Context& ctx, const View& to, const View& from, Sizes shifts, int64_t dim) {
  if (dim == to.rank()) return copy_view(ctx, to, from);
  const int64_t shift = shifts[dim], rest = to.sizes[dim] - shift;
  copy_rolled(ctx, View(to).narrow(dim, shift, rest), View(from).narrow(dim, 0, rest), shifts,
              dim + 1);
  if (shift == 0) return;
  copy_rolled(ctx, View(to).narrow(dim, 0, shift), View(from).narrow(dim, rest, shift), shifts,
              dim + 1);
}

Status roll(Context& ctx, In in, const Ints& shifts, const Ints& given_dims, Tensor& out) {
  const bool flat = given_dims.empty();
  const Ints dims = flat ? Ints{0} : given_dims;
  const Ints shape = flat ? Ints{in.numel()} : at_least_1d(in.shape());
  DEPUTE_CHECK(ctx, shifts.size() == dims.size(), "the shifts ", Sizes(shifts),
               " do not match the dims ", Sizes(given_dims));
  DEPUTE_TRY(check_same_type(ctx, in, out));
  DEPUTE_TRY(ctx.resize(out, in.shape()));
  if (out.numel() == 0) return {};
  int64_t totals[kMaxRank] = {};
  for (size_t i = 0; i < dims.size(); ++i) {
    int64_t dim = dims[i];
    DEPUTE_TRY(wrap_dim(ctx, dim, shape.size()));
    totals[dim] = (totals[dim] + shifts[i] % shape[dim] + shape[dim]) % shape[dim];
  }
  copy_rolled(ctx, View(out.data, out.type(), shape), View(in.data, in.type(), shape), totals, 0);
  return {};
}

enum class Border { kConstant, kReflect, kReplicate };

// `pad` holds the amounts before and after, from the last dim backwards. Negative ones crop.
Status padded_shape(Context& ctx, In in, Sizes pad, Border border, Ints& shape) {
  shape = in.shape();
  bool valid = pad.size() % 2 == 0 && pad.size() / 2 <= shape.size();
  for (size_t i = 0; valid && i < pad.size(); ++i) {
    const int64_t dim = in.rank - 1 - i / 2, size = in.size(dim);
    valid = pad[i] > INT64_MIN && !__builtin_add_overflow(shape[dim], pad[i], &shape[dim]);
    if (border == Border::kConstant) valid &= pad[i] >= -size;
    if (border == Border::kReflect) valid &= pad[i] < size;
    if (border != Border::kConstant) valid &= size > 0;
  }
  DEPUTE_CHECK(ctx, valid, "cannot pad ", in.shape(), " by ", pad);
  return {};
}

// Copies `from` to `to` with padding. It recurses over the padded dims, and writes each in three
// parts: the padding before the input, the input, and the padding after it.
void copy_padded(Context& ctx, const View& to, const View& from, Sizes pad, Border border,
                 Scalar value) {
  if (pad.empty()) return copy_view(ctx, to, from);
  const int64_t dim = to.rank() - pad.size() / 2, size = from.sizes[dim], total = to.sizes[dim];
  const int64_t before = pad[pad.size() - 2];
  const Sizes rest = pad.first(pad.size() - 2);
  const int64_t start = std::clamp<int64_t>(before, 0, total);
  const int64_t end = std::clamp<int64_t>(total - std::max<int64_t>(pad.back(), 0), start, total);
  const int64_t edges[] = {0, start, end, total};
  for (int part = 0; part < 3; ++part) {
    const int64_t length = edges[part + 1] - edges[part], at = edges[part] - before;
    if (length == 0) continue;
    const View target = View(to).narrow(dim, edges[part], length);
    View source = from;
    if (part == 1) {
      source.narrow(dim, at, length);
    } else if (border == Border::kReflect) {
      source.narrow(dim, part == 0 ? -at : 2 * (size - 1) - at, length, -1);
    } else if (border == Border::kReplicate) {
      source.narrow(dim, part == 0 ? 0 : size - 1, length, 0);
    } else {
      fill_view(ctx, target, value);
      continue;
    }
    copy_padded(ctx, target, source, rest, border, value);
  }
}

template <Border border>
Status pad_with(Context& ctx, In in, const Ints& pad, Scalar value, Tensor& out) {
  Ints shape;
  DEPUTE_TRY(padded_shape(ctx, in, pad, border, shape));
  DEPUTE_TRY(check_same_type(ctx, in, out));
  DEPUTE_TRY(ctx.resize(out, shape));
  if (out.numel() > 0) copy_padded(ctx, out, in, pad, border, value);
  return {};
}

template <Border border, size_t dims>
Status pad_edges(Context& ctx, In in, const Ints& given, Tensor& out) {
  Ints pad = given;
  while (given.size() == 1 && pad.size() < 2 * dims) pad.push_back(given[0]);
  return pad_with<border>(ctx, in, pad, {}, out);
}

// Reshapes the last three dims to the sizes `parts`, and returns a view with those new dims
// permuted by `order`.
View split_image(In in, const Ints& parts, std::initializer_list<int> order) {
  const int64_t lead = in.rank - 3;
  const View split(in.data, in.type(), spliced(in.shape(), lead, 3, parts));
  View view = split.origin();
  for (int64_t d = 0; d < lead; ++d) view.append(split.sizes[d], split.strides[d]);
  for (int part : order) view.append(split.sizes[lead + part], split.strides[lead + part]);
  return view;
}

Status pixel_shuffle(Context& ctx, In in, int64_t k, Tensor& out) {
  DEPUTE_CHECK(ctx, in.rank >= 3 && k > 0 && k <= INT32_MAX && in.size(-3) % (k * k) == 0,
               "cannot shuffle the pixels of ", in.shape(), " by ", k);
  const int64_t c = in.size(-3) / (k * k), h = in.size(-2), w = in.size(-1);
  return materialize(ctx, split_image(in, {c, k, k, h, w}, {0, 3, 1, 4, 2}),
                     spliced(in.shape(), in.rank - 3, 3, Ints{c, h * k, w * k}), out);
}

Status pixel_unshuffle(Context& ctx, In in, int64_t k, Tensor& out) {
  DEPUTE_CHECK(ctx, in.rank >= 3 && k > 0 && in.size(-2) % k == 0 && in.size(-1) % k == 0,
               "cannot unshuffle the pixels of ", in.shape(), " by ", k);
  const int64_t c = in.size(-3), h = in.size(-2) / k, w = in.size(-1) / k;
  return materialize(ctx, split_image(in, {c, h, k, w, k}, {0, 2, 4, 1, 3}),
                     spliced(in.shape(), in.rank - 3, 3, Ints{c * k * k, h, w}), out);
}

template <bool lower>
Status triangle(Context& ctx, In in, int64_t diagonal, Tensor& out) {
  DEPUTE_CHECK(ctx, in.rank >= 2, "a triangle needs a matrix, not the sizes ", in.shape());
  DEPUTE_TRY(copy_tensor(ctx, in, out));
  if (out.numel() == 0) return {};
  const int64_t rows = out.size(-2), columns = out.size(-1), width = element_size(out.type());
  diagonal = std::clamp(diagonal, -rows, columns);
  ctx.parallel_for(
      out.numel() / columns, grain_for(columns), [&](int64_t begin, int64_t end, size_t) {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t edge = std::clamp<int64_t>(row % rows + diagonal + lower, 0, columns);
          std::memset(out.as<char>() + (row * columns + (lower ? edge : 0)) * width, 0,
                      (lower ? columns - edge : edge) * width);
        }
      });
  return {};
}

constexpr Kernel kKernels[] = {
    kernel<cat>("aten::cat.out", kComplex),
    kernel<stack>("aten::stack.out", kComplex),
    kernel<repeat>("aten::repeat.out", kComplex),
    kernel<roll>("aten::roll.out", kComplex),
    kernel<pad_with<Border::kConstant>>("aten::constant_pad_nd.out", kComplex),
    kernel<pad_edges<Border::kReflect, 1>>("aten::reflection_pad1d.out", kComplex),
    kernel<pad_edges<Border::kReflect, 2>>("aten::reflection_pad2d.out", kComplex),
    kernel<pad_edges<Border::kReflect, 3>>("aten::reflection_pad3d.out", kComplex),
    kernel<pad_edges<Border::kReplicate, 1>>("aten::replication_pad1d.out", kComplex),
    kernel<pad_edges<Border::kReplicate, 2>>("aten::replication_pad2d.out", kComplex),
    kernel<pad_edges<Border::kReplicate, 3>>("aten::replication_pad3d.out", kComplex),
    kernel<pixel_shuffle>("aten::pixel_shuffle.out", kComplex),
    kernel<pixel_unshuffle>("aten::pixel_unshuffle.out", kComplex),
    kernel<triangle<true>>("aten::tril.out", kInPlace | kComplex),
    kernel<triangle<false>>("aten::triu.out", kInPlace | kComplex),
};

}  // namespace

Span<const Kernel> rearrange_kernels() { return kKernels; }

}  // namespace depute
