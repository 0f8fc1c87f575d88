#include "kernels/support/selection.hpp"

#include "kernels/support/elementwise.hpp"
#include "kernels/support/walk.hpp"

namespace depute {
namespace {

constexpr int kBase = 0, kOffsets = 1, kOther = 2;

Walk<3> walk_with(const Selection& selection, const View& other) {
  Walk<3> walk;
  for (int64_t d = 0; d < other.rank(); ++d) {
    walk.add(other.sizes[d],
             {selection.base.strides[d], selection.offsets.strides[d], other.strides[d]});
  }
  return walk;
}

// Copies a selected element out. `visit_pairs` detects this type, and copies whole rows at once.
struct Read {
  template <class T>
  void operator()(T selected, T& to) const {
    to = selected;
  }
};

// Calls visit(selected, other) on the elements in [begin, end) of the walk.
template <class T, class Visit>
void visit_pairs(const Walk<3>& walk, int64_t begin, int64_t end, const Selection& selection,
                 const View& other, Visit visit) {
  const Walk<3>::Offsets strides = walk.inner().strides;
  walk.runs(begin, end, [&](Walk<3>::Offsets at, int64_t length) {
    T* base = selection.base.first<T>() + at[kBase];
    T* values = other.first<T>() + at[kOther];
    const int64_t* offsets = selection.offsets.first<int64_t>() + at[kOffsets];
    if (strides[kOffsets] == 0 && strides[kBase] == 1 && strides[kOther] == 1) {
      base += *offsets;
      if constexpr (std::is_same_v<Visit, Read>) {
        std::memmove(values, base, length * sizeof(T));
      } else {
        for (int64_t i = 0; i < length; ++i) visit(base[i], values[i]);
      }
    } else {
      for (int64_t i = 0; i < length; ++i) {
        visit(base[i * strides[kBase] + offsets[i * strides[kOffsets]]],
              values[i * strides[kOther]]);
      }
    }
  });
}

// Repeated indices can make this loop far longer than any tensor, so it checks for cancellation.
template <class T, class Visit>
void visit_in_order(Context& ctx, const Walk<3>& walk, const Selection& selection,
                    const View& other, Visit visit) {
  constexpr int64_t kChunk = 1 << 18;
  for (int64_t begin = 0; begin < walk.count() && !(begin && ctx.stopping()); begin += kChunk) {
    const int64_t length = std::min(kChunk, walk.count() - begin);
    visit_pairs<T>(walk, begin, begin + length, selection, other, visit);
  }
}

template <class T>
T combined(Combine combine, T a, T b) {
  if constexpr (std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>) {
    return combined<float>(combine, a, b);
  } else if constexpr (kIsComplex<T>) {
    return combine == Combine::kAdd ? a + b : a * b;
  } else {
    // C++ would multiply two uint16_t as int, which can overflow.
    using Factor = std::conditional_t<kIsInteger<T>, int64_t, T>;
    if (combine == Combine::kAdd) return a + b;
    if (combine == Combine::kMultiply) return Factor{a} * b;
    return combine == Combine::kMax ? kMaximum(a, b) : kMinimum(a, b);
  }
}

}  // namespace

Status index_offsets(Context& ctx, const Tensor& indices, int64_t size, int64_t stride,
                     Negatives negatives, View& offsets) {
  const int64_t count = indices.numel(), lowest = negatives == Negatives::kRefused ? 0 : -size;
  DEPUTE_CHECK(ctx, is_integral(indices.type()) || count == 0, "indices must be integers, not ",
               indices.type());
  int64_t* items;
  DEPUTE_TRY(ctx.scratch(count, items));
  convert(indices.data, indices.type(), items, DType::kInt64, count);
  for (int64_t i = 0; i < count; ++i) {
    DEPUTE_CHECK(ctx, items[i] >= lowest && items[i] < size, "index ", items[i],
                 " is out of range for a dim of size ", size);
    items[i] = (items[i] < 0 ? items[i] + size : items[i]) * stride;
  }
  offsets = View(items, DType::kInt64, indices.shape());
  return {};
}

Status mask_offsets(Context& ctx, const Tensor& mask, int64_t stride, View& offsets) {
  Tensor truths = mask;
  DEPUTE_TRY(cast_to(ctx, DType::kBool, truths));
  const uint8_t* bytes = truths.as<uint8_t>();
  const int64_t total = truths.numel(), count = total - std::count(bytes, bytes + total, 0);
  int64_t* items;
  DEPUTE_TRY(ctx.scratch(count, items));
  for (int64_t i = 0, found = 0; found < count; ++i) {
    items[found] = i * stride;
    found += bytes[i] != 0;
  }
  offsets = View(items, DType::kInt64, Ints{count});
  return {};
}

Status read_selection(Context& ctx, const Selection& selection, Sizes shape, Tensor& out) {
  DEPUTE_CHECK(ctx, selection.base.type == out.type(), "cannot index ", selection.base.type,
               " into ", out.type());
  DEPUTE_TRY(ctx.resize(out, shape));
  const View target(out.data, out.type(), selection.base.sizes);
  const Walk<3> walk = walk_with(selection, target);
  ctx.parallel_for(walk.count(), kGrain, [&](int64_t begin, int64_t end, size_t) {
    with_width(out.type(), [&](auto zero) {
      visit_pairs<decltype(zero)>(walk, begin, end, selection, target, Read{});
    });
  });
  return {};
}

Status write_selection(Context& ctx, const Selection& selection, View values, Combine combine) {
  DType type = selection.base.type;
  DEPUTE_CHECK(ctx, values.type == type, "cannot put ", values.type, " into ", type);
  DEPUTE_TRY(values.expand(ctx, selection.base.sizes));
  int64_t count = 1;
  for (int64_t size : values.sizes) {
    DEPUTE_CHECK(ctx, !__builtin_mul_overflow(count, size, &count),
                 "the indices select too much: ", Sizes(values.sizes));
  }
  const Walk<3> walk = walk_with(selection, values);
  if (combine == Combine::kAssign) {
    with_width(type, [&](auto zero) {
      using W = decltype(zero);
      visit_in_order<W>(ctx, walk, selection, values, [](W& to, W value) { to = value; });
    });
    return {};
  }
  if (type == DType::kBool) {
    type = DType::kUInt8;
    combine = combine == Combine::kAdd || combine == Combine::kMax ? Combine::kMax : Combine::kMin;
  }
  with_type(type, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (!std::is_same_v<T, bool>) {
      visit_in_order<T>(ctx, walk, selection, values,
                        [combine](T& to, T value) { to = combined(combine, to, value); });
    }
  });
  return {};
}

}  // namespace depute
