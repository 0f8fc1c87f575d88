#include "kernels/support/view.hpp"

#include "kernels/support/walk.hpp"

namespace depute {
namespace {

constexpr int kTo = 0, kFrom = 1;
constexpr int64_t kTileSide = 32, kShortRun = 8;
using Dim = Walk<2>::Dim;

template <class W>
void copy_run(W* to, const W* from, int64_t length, int64_t to_stride, int64_t from_stride) {
  if (to_stride == 1 && from_stride == 1) {
    if (to != from) std::memmove(to, from, length * sizeof(W));
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, length, W{*from});
  } else {
    for (int64_t i = 0; i < length; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

void transpose_4x4(uint32_t* to, int64_t to_stride, const uint32_t* from, int64_t from_stride) {
  typedef uint32_t Four __attribute__((vector_size(16)));
  Four in[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * from_stride, sizeof(Four));
  const Four low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const Four low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const Four high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const Four high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  const Four out[] = {__builtin_shufflevector(low01, low23, 0, 1, 4, 5),
                      __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
                      __builtin_shufflevector(high01, high23, 0, 1, 4, 5),
                      __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &out[i], sizeof(Four));
}

template <class W>
void copy_rectangle(W* to, const W* from, Dim rows, Dim columns) {
  if (rows.size > columns.size) std::swap(rows, columns);
  for (int64_t r = 0; r < rows.size; ++r) {
    copy_run(to + r * rows.strides[kTo], from + r * rows.strides[kFrom], columns.size,
             columns.strides[kTo], columns.strides[kFrom]);
  }
}

template <class W>
void copy_tile(W* to, const W* from, Dim rows, Dim columns) {
  if constexpr (sizeof(W) == 4) {
    if (rows.strides[kFrom] == 1 && columns.strides[kTo] == 1) {
      const int64_t height = rows.size & ~3, width = columns.size & ~3;
      const int64_t down = rows.strides[kTo], across = columns.strides[kFrom];
      for (int64_t r = 0; r < height; r += 4) {
        for (int64_t c = 0; c < width; c += 4) {
          transpose_4x4(to + r * down + c, down, from + c * across + r, across);
        }
      }
      copy_rectangle(to + width, from + width * across, {height, rows.strides},
                     {columns.size - width, columns.strides});
      to += height * down;
      from += height;
      rows.size -= height;
    }
  }
  copy_rectangle(to, from, rows, columns);
}

// Copies in 2-d tiles that fit in the cache. A tile spans the innermost dim and the dim `partner`.
template <class W>
void copy_tiled(Context& ctx, W* to, const W* from, const Walk<2>& walk, int partner) {
  const Dim rows = walk.dim(partner), columns = walk.inner();
  constexpr int64_t kArea = kTileSide * kTileSide;
  const int64_t height = (kArea / std::min(columns.size, kTileSide)) & ~3;
  const int64_t width = (kArea / std::min(rows.size, kTileSide)) & ~3;
  // This iterates over the tiles. It tracks four offsets: into `to`, into `from`, and the indices
  // of the tile's first row and first column.
  Walk<4> tiles;
  for (int d = 0; d < walk.rank() - 1; ++d) {
    const Dim& dim = walk.dim(d);
    if (d != partner) tiles.add(dim.size, {dim.strides[kTo], dim.strides[kFrom], 0, 0});
  }
  tiles.add((rows.size + height - 1) / height,
            {height * rows.strides[kTo], height * rows.strides[kFrom], height, 0});
  tiles.add((columns.size + width - 1) / width,
            {width * columns.strides[kTo], width * columns.strides[kFrom], 0, width});
  const int64_t grain = grain_for(walk.count() / tiles.count());
  tiles.parallel_runs(ctx, grain, [&](Walk<4>::Offsets at, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      copy_tile(to + at[kTo], from + at[kFrom], {std::min(height, rows.size - at[2]), rows.strides},
                {std::min(width, columns.size - at[3]), columns.strides});
      for (int k = 0; k < 4; ++k) at[k] += tiles.inner().strides[k];
    }
  });
}

// Copies whole rows in a plain loop, which costs less per row than `Walk`'s general iteration.
template <class W>
void copy_rows(Context& ctx, W* to, const W* from, const Walk<2>& walk) {
  Walk<2> rows;
  for (int d = 0; d < walk.rank() - 1; ++d) rows.add(walk.dim(d).size, walk.dim(d).strides);
  const Dim row = walk.inner();
  const auto outer = rows.inner().strides;
  rows.parallel_runs(ctx, 2 * grain_for(row.size), [=](Walk<2>::Offsets at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      copy_run(to + at[kTo] + i * outer[kTo], from + at[kFrom] + i * outer[kFrom], row.size,
               row.strides[kTo], row.strides[kFrom]);
    }
  });
}

// Returns the dim to tile together with the innermost, or -1 if copying row by row is as good.
int tile_partner(const Walk<2>& walk) {
  if (walk.inner().strides[kFrom] > 1) {
    for (int d = 0; d < walk.rank() - 1; ++d) {
      if (walk.dim(d).strides[kFrom] == 1) return d;
    }
  }
  return walk.inner().size < kShortRun ? walk.rank() - 2 : -1;
}

}  // namespace

View::View(const void* memory, DType dtype, Sizes shape)
    : data(const_cast<void*>(memory)), type(dtype), sizes(shape), strides(shape) {
  int64_t stride = 1;
  for (int64_t d = rank() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride *= sizes[d];
  }
}

Status View::expand(Context& ctx, Sizes shape) {
  const int64_t added = static_cast<int64_t>(shape.size()) - rank();
  bool fits = added >= 0;
  Ints expanded;
  for (int64_t d = -added; fits && d < rank(); ++d) {
    const bool repeats = d < 0 || sizes[d] == 1;
    fits = repeats || sizes[d] == shape[d + added];
    expanded.push_back(repeats ? 0 : strides[d]);
  }
  DEPUTE_CHECK(ctx, fits, "cannot broadcast the sizes ", Sizes(sizes), " to ", shape);
  sizes = shape;
  strides = expanded;
  return {};
}

void copy_view(Context& ctx, const View& to, const View& from) {
  Walk<2> walk;
  for (int64_t d = 0; d < to.rank(); ++d) walk.add(to.sizes[d], {to.strides[d], from.strides[d]});
  if (walk.count() == 0) return;
  const int partner = tile_partner(walk);
  with_width(to.type, [&](auto zero) {
    using W = decltype(zero);
    W* target = to.first<W>();
    const W* source = from.first<W>();
    if (partner >= 0) return copy_tiled(ctx, target, source, walk, partner);
    if (walk.rank() > 1 && walk.inner().size < kGrain) return copy_rows(ctx, target, source, walk);
    const auto strides = walk.inner().strides;
    if (walk.rank() == 1 && target == source && strides[kTo] == strides[kFrom]) return;
    walk.parallel_runs(ctx, 2 * kGrain, [&](Walk<2>::Offsets at, int64_t length) {
      copy_run(target + at[kTo], source + at[kFrom], length, strides[kTo], strides[kFrom]);
    });
  });
}

Status assign(Context& ctx, const View& to, const View& from) {
  DEPUTE_CHECK(ctx, to.type == from.type && Sizes(to.sizes) == Sizes(from.sizes), "cannot put ",
               from.type, Sizes(from.sizes), " in the place of ", to.type, Sizes(to.sizes));
  copy_view(ctx, to, from);
  return {};
}

Status materialize(Context& ctx, const View& view, Sizes shape, Tensor& out) {
  DEPUTE_TRY(ctx.resize(out, shape));
  DEPUTE_CHECK(ctx, out.numel() == product(view.sizes), "cannot give the sizes ", shape,
               " to a tensor of the sizes ", Sizes(view.sizes));
  return assign(ctx, View(out.data, out.type(), view.sizes), view);
}

void convert_all(Context& ctx, const void* from, DType from_type, void* to, DType to_type,
                 int64_t count, int64_t grain) {
  if (from == to && from_type == to_type) return;
  const size_t from_width = element_size(from_type), to_width = element_size(to_type);
  ctx.parallel_for(count, grain, [&](int64_t begin, int64_t end, size_t) {
    convert(static_cast<const char*>(from) + begin * from_width, from_type,
            static_cast<char*>(to) + begin * to_width, to_type, end - begin);
  });
}

Status copy_tensor(Context& ctx, const Tensor& in, Tensor& out) {
  DEPUTE_TRY(ctx.resize(out, in.shape()));
  convert_all(ctx, in.data, in.type(), out.data, out.type(), in.numel());
  return {};
}

Status scratch_tensor(Context& ctx, DType dtype, Sizes shape, Tensor& tensor) {
  size_t bytes = element_size(dtype);
  bool valid = shape.size() <= kMaxRank;
  for (int64_t size : shape) valid &= !__builtin_mul_overflow(bytes, size, &bytes);
  DEPUTE_CHECK(ctx, valid, "cannot make a tensor of the sizes ", shape);
  int64_t* sizes;
  char* memory;
  DEPUTE_TRY(ctx.scratch(shape.size(), sizes));
  DEPUTE_TRY(ctx.scratch(bytes, memory));
  std::copy(shape.begin(), shape.end(), sizes);
  tensor = {{memory, sizes, static_cast<int32_t>(shape.size()), static_cast<depute_dtype>(dtype)},
            bytes};
  return {};
}

Status cast_to(Context& ctx, DType dtype, Tensor& tensor) {
  if (tensor.type() == dtype) return {};
  const Tensor original = tensor;
  DEPUTE_TRY(scratch_tensor(ctx, dtype, original.shape(), tensor));
  return copy_tensor(ctx, original, tensor);
}

Status expand_to(Context& ctx, Sizes shape, Tensor& tensor) {
  if (tensor.shape() == shape) return {};
  View view(tensor);
  DEPUTE_TRY(view.expand(ctx, shape));
  DEPUTE_TRY(scratch_tensor(ctx, view.type, shape, tensor));
  return materialize(ctx, view, tensor);
}

Element::Element(Scalar value, DType dtype) : type_(dtype) {
  if (value.is_real()) {
    convert(&value.real, DType::kFloat64, &bits_, dtype, 1);
  } else {
    convert(&value.integer, DType::kInt64, &bits_, dtype, 1);
  }
}

View Element::repeated(Sizes shape) const {
  View view(&bits_, type_, {});
  for (int64_t size : shape) view.append(size, 0);
  return view;
}

}  // namespace depute
