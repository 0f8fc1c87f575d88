// Samples images or volumes at the points of a grid.
#include <cmath>

#include "kernels/support/cubic.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

enum Interpolation : int64_t { kLinear, kNearest, kCubic };
enum Padding : int64_t { kZeros, kBorder, kReflection };

struct Sampling {
  Interpolation interpolation;
  Padding padding;
  bool align_corners;
  bool is_volume;  // PyTorch treats NaN coordinates differently in 3-D than in 2-D
};

// Applies the padding mode, which maps a position outside the input to one inside.
template <class T>
T pad(const Sampling& s, T position, int64_t size) {
  if (s.padding == kZeros) return position;
  if (s.padding == kReflection) {
    const T low = s.align_corners ? 0 : -0.5, period = 2 * (s.align_corners ? size - 1 : size);
    const T phase = std::fmod(std::abs(position - low), period);
    position = std::min(phase, period - phase) + low;
  }
  if (position != position) return s.is_volume ? size - 1 : 0;
  return std::clamp<T>(position, 0, size - 1);
}

// The input elements that one grid point reads along one axis. An index of -1 reads zero.
template <class T>
struct Neighbors {
  int count = 1;
  int64_t indices[4] = {};
  T weights[4] = {1};
};

template <class T>
Neighbors<T> find_neighbors(const Sampling& s, T coordinate, int64_t size) {
  T position = s.align_corners ? (coordinate + 1) * (T(size - 1) / 2)
                               : (coordinate + 1) * (T(size) / 2) - T(0.5);
  const auto index = [size](T at) {
    return at >= 0 && at < size ? std::min(static_cast<int64_t>(at), size - 1) : -1;
  };
  if (s.interpolation != kCubic) position = pad(s, position, size);
  if (s.interpolation == kNearest) return {1, {index(std::nearbyint(position))}, {1}};
  const T below = std::floor(position), fraction = position - below;
  if (s.interpolation == kLinear) {
    return {2, {index(below), index(below + 1)}, {1 - fraction, fraction}};
  }
  Neighbors<T> neighbors{4};
  for (int t = 0; t < 4; ++t) {
    neighbors.indices[t] = index(pad(s, below + (t - 1), size));
    neighbors.weights[t] = cubic_weight<T>(fraction + (1 - t), -0.75);
  }
  return neighbors;
}

template <class T>
Status sample(Staging<T>& io, const Sampling& s, const Tensor& in, const Tensor& grid,
              Tensor& out) {
  const int64_t dims = in.rank - 2, channels = in.size(1), size = product(in.shape().from(2));
  const Sizes points = grid.shape().from(1).first(dims);
  Ints sizes{in.size(0), channels};
  for (int64_t length : points) sizes.push_back(length);
  const T *x = io.read(in), *coordinates = io.read(grid);
  T* y = io.write(out, sizes);
  if (!io.status().ok() || out.numel() == 0) return io.status();
  const int64_t count = product(points);
  const auto run = [&](int64_t begin, int64_t end, size_t) {
    for (int64_t point = begin; point < end; ++point) {
      Neighbors<T> along[3];
      for (int64_t d = 0; d < dims; ++d) {
        along[d] = find_neighbors(s, coordinates[point * dims + d], in.size(-1 - d));
      }
      int64_t places[16], taps = 0;
      T weights[16], start = 0;
      for (int k = 0; k < along[2].count; ++k) {
        for (int j = 0; j < along[1].count; ++j) {
          for (int i = 0; i < along[0].count; ++i) {
            const int64_t w = along[0].indices[i], h = along[1].indices[j], d = along[2].indices[k];
            weights[taps] = along[0].weights[i] * along[1].weights[j] * along[2].weights[k];
            if (w >= 0 && h >= 0 && d >= 0) {
              places[taps++] = (d * in.size(-2) + h) * in.size(-1) + w;
            } else if (!s.is_volume) {
              start += weights[taps] * 0;  // a NaN weight still makes the result NaN
            }
          }
        }
      }
      for (int64_t plane = point / count * channels, c = 0; c < channels; ++c, ++plane) {
        T sum = start;
        for (int64_t t = 0; t < taps; ++t) sum += weights[t] * x[plane * size + places[t]];
        y[plane * count + point % count] = sum;
      }
    }
  };
  io.ctx.parallel_for(in.size(0) * count, grain_for(64 + 8.0 * channels), run);
  return {};
}

template <int Dims>
Status grid_sampler(Context& ctx, const Tensor& in, const Tensor& grid, int64_t interpolation,
                    int64_t padding, bool align_corners, Tensor& out) {
  DEPUTE_CHECK(ctx,
               in.rank == Dims + 2 && grid.rank == in.rank && grid.size(0) == in.size(0) &&
                   grid.size(-1) == Dims && product(in.shape().from(2)) > 0,
               "cannot sample ", in.shape(), " at the grid ", grid.shape(), " in ", Dims,
               " dimensions");
  DEPUTE_CHECK(ctx,
               interpolation >= kLinear && interpolation <= (Dims == 2 ? kCubic : kNearest) &&
                   padding >= kZeros && padding <= kReflection,
               "there is no interpolation mode ", interpolation, " with padding mode ", padding,
               " in ", Dims, " dimensions");
  const Sampling s{Interpolation(interpolation), Padding(padding), align_corners, Dims == 3};
  return in_floating(ctx, in.type(), [&](auto& io) { return sample(io, s, in, grid, out); });
}

constexpr Kernel kKernels[] = {
    kernel<grid_sampler<2>>("aten::grid_sampler_2d.out"),
    kernel<grid_sampler<3>>("aten::grid_sampler_3d.out"),
};

}  // namespace

Span<const Kernel> grid_sampler_kernels() { return kKernels; }

}  // namespace depute
