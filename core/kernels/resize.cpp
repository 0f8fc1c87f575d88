// Upsampling and interpolation, one axis at a time. Each output is a weighted sum of a few inputs.
#include <cmath>

#include "kernels/support/cubic.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

enum Filter { kNearest, kNearestExact, kLinear, kCubic, kSmoothLinear, kSmoothCubic, kLanczos };
bool is_antialiased(Filter filter) { return filter >= kSmoothLinear; }

struct Resize {
  Filter filter;
  size_t dims;
  bool align_corners;
  Ints sizes;
  double factors[3];  // the scale factors, or 0 where only the output size is given
};

// The filter along one axis. Output i is the sum, for t below counts[i], of weights[i * taps + t]
// times the input at firsts[i] + t. A position outside the input reads the nearest edge.
template <class T>
struct Taps {
  int64_t taps, *firsts, *counts;
  T* weights;
};

template <class T>
T smooth_weight(Filter filter, T x) {
  if (filter == kSmoothLinear) return std::max<T>(1 - std::abs(x), 0);
  if (filter == kSmoothCubic) return cubic_weight<T>(x, -0.5);
  constexpr double kPi = 3.14159265358979323846;
  const auto sinc = [](double y) { return y == 0 ? 1 : std::sin(y * kPi) / (y * kPi); };
  return std::abs(x) < 3 ? static_cast<T>(sinc(x) * sinc(x / 3.0)) : 0;
}

// Rounds down into [0, most]; a NaN gives 0.
template <class T>
int64_t index_of(T position, int64_t most) {
  return position >= static_cast<T>(most) ? most
         : position > 0                   ? static_cast<int64_t>(position)
                                          : 0;
}

// Returns the index of the input that output `i` copies. It rounds exactly as PyTorch does, which
// uses a different formula for small 2-d outputs.
template <class T>
int64_t nearest(const Resize& resize, size_t dim, int64_t from, T scale, int64_t i) {
  const int64_t to = resize.sizes[dim];
  const bool exact = resize.filter == kNearestExact;
  if (resize.dims != 2 || resize.sizes[0] + resize.sizes[1] > 128) {
    return index_of<float>(exact ? std::fma(scale, i + T(0.5), T(-0.5)) + 0.5 : scale * i,
                           from - 1);
  }
  if (!exact && (to == from || to == 2 * from)) return i / (to / from);
  return index_of<float>(static_cast<float>(scale) * (exact ? i + 0.5 : i), from - 1);
}

// Computes the filter for one axis. Positions are computed in T, with PyTorch's order of
// operations, because a different rounding could select different inputs.
template <class T>
Taps<T> find_taps(AnyStaging& io, const Resize& resize, size_t dim, int64_t from) {
  const Filter filter = resize.filter;
  const int64_t to = resize.sizes[dim];
  const double factor = resize.factors[dim];
  T scale = factor > 0 ? static_cast<T>(1 / factor) : static_cast<T>(from) / to;
  if (resize.align_corners) scale = to > 1 ? static_cast<T>(from - 1) / (to - 1) : 0;
  const T stretch = std::max<T>(scale, 1), support = (filter - kSmoothLinear + 1) * stretch;
  const int64_t taps = is_antialiased(filter) ? index_of(2 * support + 3, from)
                       : filter == kCubic     ? 4
                       : filter == kLinear    ? 2
                                              : 1;
  const Taps<T> result{taps, io.scratch_of<int64_t>({to}), io.scratch_of<int64_t>({to}),
                       io.scratch_of<T>({to, taps})};
  for (int64_t i = 0; io.status().ok() && i < to; ++i) {
    T* weights = result.weights + i * taps;
    int64_t &first = result.firsts[i], &count = result.counts[i] = taps;
    const T center = scale * (i + T(0.5));
    if (filter == kNearest || filter == kNearestExact) {
      first = nearest(resize, dim, from, scale, i);
      weights[0] = 1;
    } else if (is_antialiased(filter)) {
      first = index_of(center - support + 0.5, from);
      count = std::clamp<int64_t>(index_of(center + support + 0.5, from) - first, 0, taps);
      T total = 0;
      for (int64_t t = 0; t < count; ++t) {
        total += weights[t] = smooth_weight<T>(filter, (t + first - center + T(0.5)) / stretch);
      }
      for (int64_t t = 0; total != 0 && t < count; ++t) weights[t] /= total;
    } else {
      T position = resize.align_corners ? scale * i : center - T(0.5);
      if (filter == kLinear) position = std::max<T>(position, 0);
      first = position < 0 ? -1 : index_of(position, from - 1);
      const T fraction = std::clamp<T>(position - first, 0, 1);
      if (filter == kLinear) {
        weights[0] = 1 - fraction, weights[1] = fraction;
      } else {
        for (int64_t t = 0; t < 4; ++t) weights[t] = cubic_weight<T>(fraction + (1 - t), -0.75);
        --first;
      }
    }
  }
  return result;
}

// Adjusts the weights as PyTorch does for uint8 images: the weight of a position outside the input
// is added to that of the edge, and then all are rounded to 16-bit fixed point.
template <class T>
void round_weights(const Taps<T>& taps, int64_t from, int64_t to) {
  T largest = 0;
  for (int64_t i = 0; i < to; ++i) {
    T* weights = taps.weights + i * taps.taps;
    for (int64_t t = 0; t < taps.counts[i]; ++t) {
      const int64_t edge = std::clamp<int64_t>(taps.firsts[i] + t, 0, from - 1) - taps.firsts[i];
      if (edge != t) weights[edge] += std::exchange(weights[t], 0);
      largest = std::max(largest, weights[edge]);
    }
  }
  T unit = 1;
  while (unit < (1 << 22) && std::floor(0.5 + largest * 2 * unit) < (1 << 15)) unit *= 2;
  for (int64_t i = 0; i < to; ++i) {
    T* weights = taps.weights + i * taps.taps;
    for (int64_t t = 0; t < taps.counts[i]; ++t) weights[t] = std::round(weights[t] * unit) / unit;
  }
}

// Resizes the middle axis of [outer, from, inner].
template <class T>
void resample(Context& ctx, const Taps<T>& taps, const T* x, T* y, int64_t outer, int64_t from,
              int64_t to, int64_t inner) {
  const auto run = [&](int64_t begin, int64_t end, size_t) {
    const T* source = x + begin / to * from * inner;
    for (int64_t line = begin, i = begin % to; line < end; ++line) {
      const T* weights = taps.weights + i * taps.taps;
      const auto input = [&](int64_t t) {
        return source + std::clamp<int64_t>(taps.firsts[i] + t, 0, from - 1) * inner;
      };
      // Starting from -0 keeps the sign of a zero that is only copied.
      if (inner == 1) {
        T sum = -T{};
        for (int64_t t = 0; t < taps.counts[i]; ++t) sum += weights[t] * *input(t);
        y[line] = sum;
      } else {
        T* __restrict sums = y + line * inner;
        std::fill_n(sums, inner, -T{});
        for (int64_t t = 0; t < taps.counts[i]; ++t) {
          const T *row = input(t), weight = weights[t];
          for (int64_t j = 0; j < inner; ++j) sums[j] += weight * row[j];
        }
      }
      if (++i == to) i = 0, source += from * inner;
    }
  };
  ctx.parallel_for(outer * to, grain_for(taps.taps * (inner + 4)), run);
}

template <class T>
Status resize_axes(Staging<T>& io, const Resize& resize, const Tensor& in, Tensor& out) {
  Ints sizes{in.size(0), in.size(1)};
  for (int64_t size : resize.sizes) sizes.push_back(size);
  const T* x = io.read(in);
  T* result = io.write(out, sizes);
  if (!io.status().ok() || out.numel() == 0) return io.status();
  const bool bytes = in.type() == DType::kUInt8 && resize.filter >= kLinear;
  int64_t inner = 1;
  for (size_t dim = resize.dims; dim-- > 0; inner *= resize.sizes[dim]) {
    const int64_t outer = product(in.shape().first(2 + dim));
    const int64_t from = in.size(2 + dim), to = resize.sizes[dim];
    // PyTorch skips an axis of unchanged size only in these cases. In the others, a scale factor
    // near 1 still shifts the samples.
    if (from == to && (bytes || resize.filter == kLinear || is_antialiased(resize.filter)))
      continue;
    const Taps<T> taps = find_taps<T>(io, resize, dim, from);
    T* y = dim == 0 ? result : io.scratch({outer, to, inner});
    DEPUTE_TRY(io.status());
    if (bytes) round_weights(taps, from, to);
    resample(io.ctx, taps, x, y, outer, from, to, inner);
    for (int64_t i = 0; bytes && i < outer * to * inner; ++i) {
      y[i] = std::clamp<T>(std::floor(y[i] + T(0.5)), 0, 255);
    }
    x = y;
  }
  if (x != result) std::copy_n(x, out.numel(), result);
  return {};
}

Status run(Context& ctx, const Resize& resize, const Tensor& in, Tensor& out) {
  bool valid = in.shape().size() == resize.dims + 2 && resize.sizes.size() == resize.dims;
  for (size_t dim = 0; valid && dim < resize.dims; ++dim) {
    valid = in.size(2 + dim) > 0 && resize.sizes[dim] > 0;
  }
  DEPUTE_CHECK(ctx, valid, "cannot resize ", in.shape(), " to ", Sizes(resize.sizes),
               "; that takes a batch, channels and ", resize.dims, " sizes above 0");
  const auto body = [&](auto& io) { return resize_axes(io, resize, in, out); };
  if (in.type() != DType::kUInt8) return in_floating(ctx, in.type(), body);
  return resize.filter >= kLinear ? staged<double>(ctx, body) : staged<float>(ctx, body);
}

using Factor = std::optional<double>;

template <Filter F, class... Factors>
Status to_size(Context& ctx, const Tensor& in, const Ints& sizes, bool align_corners,
               Factors... factors, Tensor& out) {
  return run(ctx, {F, sizeof...(factors), align_corners, sizes, {factors.value_or(0)...}}, in, out);
}

template <Filter F, class... Factors>
Status nearest_to_size(Context& ctx, const Tensor& in, const Ints& sizes, Factors... factors,
                       Tensor& out) {
  return run(ctx, {F, sizeof...(factors), false, sizes, {factors.value_or(0)...}}, in, out);
}

// The `vec` overloads take either sizes or factors.
Status by_either(Context& ctx, Resize resize, const Tensor& in, const std::optional<Ints>& sizes,
                 std::optional<List<double>> factors, Tensor& out) {
  // ExecuTorch writes a missing list as an empty one.
  if (sizes && !sizes->empty()) resize.sizes = *sizes;
  if (resize.sizes.empty() && factors && in.shape().size() == resize.dims + 2) {
    DEPUTE_CHECK(ctx, factors->size() == resize.dims, "there are ", factors->size(),
                 " scale factors for ", in.shape());
    for (size_t dim = 0; dim < resize.dims; ++dim) {
      resize.factors[dim] = (*factors)[dim];
      resize.sizes.push_back(index_of(in.size(2 + dim) * resize.factors[dim], INT64_MAX));
    }
  }
  return run(ctx, resize, in, out);
}

template <Filter F, size_t Dims>
Status vec(Context& ctx, const Tensor& in, const std::optional<Ints>& sizes, bool align_corners,
           std::optional<List<double>> factors, Tensor& out) {
  return by_either(ctx, {F, Dims, align_corners, {}, {}}, in, sizes, factors, out);
}

template <Filter F, size_t Dims>
Status nearest_vec(Context& ctx, const Tensor& in, const std::optional<Ints>& sizes,
                   std::optional<List<double>> factors, Tensor& out) {
  return by_either(ctx, {F, Dims, false, {}, {}}, in, sizes, factors, out);
}

template <Filter F, class... Factors>
constexpr Kernel sized(const char* name) {
  if constexpr (F >= kLinear) {
    constexpr Status (*function)(Context&, const Tensor&, const Ints&, bool, Factors..., Tensor&) =
        to_size<F, Factors...>;
    return kernel<function>(name);
  } else {
    constexpr Status (*function)(Context&, const Tensor&, const Ints&, Factors..., Tensor&) =
        nearest_to_size<F, Factors...>;
    return kernel<function>(name);
  }
}

constexpr Kernel kKernels[] = {
    sized<kNearest, Factor>("aten::upsample_nearest1d.out"),
    sized<kNearest, Factor, Factor>("aten::upsample_nearest2d.out"),
    sized<kNearest, Factor, Factor, Factor>("aten::upsample_nearest3d.out"),
    sized<kNearestExact, Factor>("aten::_upsample_nearest_exact1d.out"),
    sized<kNearestExact, Factor, Factor>("aten::_upsample_nearest_exact2d.out"),
    sized<kNearestExact, Factor, Factor, Factor>("aten::_upsample_nearest_exact3d.out"),
    sized<kLinear, Factor>("aten::upsample_linear1d.out"),
    sized<kLinear, Factor, Factor>("aten::upsample_bilinear2d.out"),
    sized<kLinear, Factor, Factor, Factor>("aten::upsample_trilinear3d.out"),
    sized<kCubic, Factor, Factor>("aten::upsample_bicubic2d.out"),
    sized<kSmoothLinear, Factor, Factor>("aten::_upsample_bilinear2d_aa.out"),
    sized<kSmoothCubic, Factor, Factor>("aten::_upsample_bicubic2d_aa.out"),
    sized<kLanczos, Factor, Factor>("aten::_upsample_lanczos2d_aa.out"),
    kernel<nearest_vec<kNearest, 1>>("depute::upsample_nearest1d.vec_out"),
    kernel<nearest_vec<kNearest, 2>>("aten::upsample_nearest2d.vec_out"),
    kernel<nearest_vec<kNearest, 3>>("depute::upsample_nearest3d.vec_out"),
    kernel<nearest_vec<kNearestExact, 1>>("depute::_upsample_nearest_exact1d.vec_out"),
    kernel<nearest_vec<kNearestExact, 2>>("depute::_upsample_nearest_exact2d.vec_out"),
    kernel<nearest_vec<kNearestExact, 3>>("depute::_upsample_nearest_exact3d.vec_out"),
    kernel<vec<kLinear, 1>>("depute::upsample_linear1d.vec_out"),
    kernel<vec<kLinear, 2>>("aten::upsample_bilinear2d.vec_out"),
    kernel<vec<kLinear, 3>>("depute::upsample_trilinear3d.vec_out"),
    kernel<vec<kCubic, 2>>("depute::upsample_bicubic2d.vec_out"),
    kernel<vec<kSmoothLinear, 2>>("depute::_upsample_bilinear2d_aa.vec_out"),
    kernel<vec<kSmoothCubic, 2>>("depute::_upsample_bicubic2d_aa.vec_out"),
    kernel<vec<kLanczos, 2>>("depute::_upsample_lanczos2d_aa.vec_out"),
};

}  // namespace

Span<const Kernel> resize_kernels() { return kKernels; }

}  // namespace depute
