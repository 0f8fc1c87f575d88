// Max and average pools, sliding or adaptive, and their gradients. A plane is one channel of one
// image, and `taps` is the kernel size.
#include <limits>

#include "kernels/support/batches.hpp"
#include "kernels/support/windows.hpp"

namespace depute {
namespace {

// One window along one axis: the input positions [begin, end), and its length including padding.
struct Extent {
  int64_t begin, end, padded;
  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

struct Pool {
  Windows windows;
  bool adaptive = false, count_padding = false;
  std::optional<int64_t> divisor;
  Ints front;  // the batch and the channels
  const Extent *z, *y, *x;

  Ints pooled_shape() { return windows.shape(front, &WindowAxis::windows); }
  int64_t divisor_of(const Extent& a, const Extent& b, const Extent& c) const {
    if (divisor) return *divisor;
    const int64_t count =
        count_padding ? a.padded * b.padded * c.padded : a.size() * b.size() * c.size();
    return std::max<int64_t>(count, 1);
  }
};

Status check_rank(Context& ctx, const Tensor& in, size_t dims, Pool& pool) {
  pool.front = leading(in.shape(), dims);
  DEPUTE_CHECK(ctx,
               (pool.front.size() == 1 || pool.front.size() == 2) &&
                   product(in.shape().from(pool.front.size())) > 0,
               "the input is ", in.shape(), "; it must have channels, perhaps a batch, and ", dims,
               " dimensions that are not empty");
  return {};
}

Status sliding(Context& ctx, const Tensor& in, size_t dims, WindowArguments arguments,
               bool ceil_mode, Pool& pool) {
  DEPUTE_TRY(check_rank(ctx, in, dims, pool));
  if (arguments.stride.empty()) arguments.stride = arguments.taps;
  DEPUTE_TRY(pool.windows.describe(ctx, dims, arguments));
  for (size_t dim = 0; dim < dims; ++dim) {
    DEPUTE_CHECK(ctx, pool.windows[dim].padding <= pool.windows[dim].span() / 2, "the padding ",
                 arguments.padding, " is more than half of the kernel ", arguments.taps);
  }
  return pool.windows.slide(ctx, in.shape(), ceil_mode);
}

Status adaptive(Context& ctx, const Tensor& in, size_t dims, Sizes pooled, Pool& pool) {
  DEPUTE_TRY(check_rank(ctx, in, dims, pool));
  pool.adaptive = true;
  pool.windows.dims = dims;
  DEPUTE_CHECK(ctx, pooled.size() == 1 || pooled.size() == dims, "the output size is ", pooled,
               "; it must have ", dims, " items");
  for (size_t dim = 0; dim < dims; ++dim) {
    pool.windows[dim].size = in.size(pool.front.size() + dim);
    pool.windows[dim].windows = item_or(pooled, dim, 0);
  }
  return {};
}

const Extent* find_extents(AnyStaging& io, const WindowAxis& axis, bool is_adaptive) {
  Extent* extents = io.scratch_of<Extent>({axis.windows});
  if (!io.status().ok()) return nullptr;
  // An adaptive window starts at i * size / windows. The product could overflow, so the loop keeps
  // a running quotient and remainder instead.
  for (int64_t i = 0, quotient = 0, remainder = 0; i < axis.windows; ++i) {
    if (is_adaptive) {
      const int64_t begin = quotient;
      quotient += (remainder + axis.size) / axis.windows;
      remainder = (remainder + axis.size) % axis.windows;
      extents[i] = {begin, quotient + (remainder > 0), 0};
      continue;
    }
    const int64_t start = axis.position(i, 0);
    const int64_t end = std::min(start + axis.span(), axis.size + axis.padding);
    extents[i] = {start < 0 ? start + round_up(-start, axis.dilation) : start,
                  std::min(end, axis.size), end - start};
  }
  return extents;
}

// Calls body(plane offset, z extent, y extent, output offset, thread) for each row of the output. A
// plane is never split between threads.
template <class Body>
Status each_row(AnyStaging& io, Pool& pool, const Body& body) {
  const Windows& w = pool.windows;
  if (product(pool.front) == 0 || w.count() == 0) return io.status();
  pool.z = find_extents(io, w.z, pool.adaptive);
  pool.y = find_extents(io, w.y, pool.adaptive);
  pool.x = find_extents(io, w.x, pool.adaptive);
  DEPUTE_TRY(io.status());
  const auto run = [&](int64_t begin, int64_t end, size_t thread) {
    for (int64_t plane = begin, at = begin * w.count(); plane < end; ++plane) {
      for (int64_t i = 0; i < w.z.windows; ++i) {
        for (int64_t j = 0; j < w.y.windows; ++j, at += w.x.windows) {
          body(plane * w.size(), pool.z[i], pool.y[j], at, thread);
        }
      }
    }
  };
  cancellable_for(io.ctx, product(pool.front), grain_for(2.0 * w.size() + 8.0 * w.count()), run);
  return {};
}

// Calls body(offset in the plane) for each input row that the extents `z` and `y` cover.
template <class Body>
void each_line(const Windows& w, const Extent& z, const Extent& y, const Body& body) {
  for (int64_t i = z.begin; i < z.end; i += w.z.dilation) {
    for (int64_t j = y.begin; j < y.end; j += w.y.dilation) body((i * w.y.size + j) * w.x.size);
  }
}

template <class T>
constexpr T kLowest =
    std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<T>::infinity();

// Reduces the rows under a window first, which vectorizes, and then the columns of that result.
template <bool Max, class T>
Status reduce_windows(Staging<T>& io, Pool& pool, const Tensor& in, Tensor& out) {
  const Windows& w = pool.windows;
  const T* x = io.read(in);
  T* y = io.write(out, pool.pooled_shape());
  const int64_t per_thread = in.numel() ? round_up(w.x.size, 16) : 0;
  T* lines = io.scratch({io.threads(), per_thread});
  constexpr T kStart = Max ? kLowest<T> : 0;
  const auto combine = [](T a, T b) {
    if constexpr (Max) return b != b ? b : std::max(a, b);
    return a + b;
  };
  return each_row(io, pool, [&](int64_t plane, Extent ez, Extent ey, int64_t at, size_t thread) {
    T* __restrict line = lines + thread * per_thread;
    const int64_t width = w.x.size, dilation = w.x.dilation;
    // `line` would lose accuracy over many rows, so a tall window is summed directly in `total`.
    const bool is_tall = !Max && ez.size() * ey.size() > 256;
    std::fill_n(line, width, kStart);
    each_line(w, ez, is_tall ? Extent{} : ey, [&](int64_t row) {
      for (int64_t i = 0; i < width; ++i) line[i] = combine(line[i], x[plane + row + i]);
    });
    for (int64_t k = 0; k < w.x.windows; ++k) {
      const Extent ex = pool.x[k];
      std::conditional_t<Max || std::is_integral_v<T>, T, double> total = kStart;
      for (int64_t i = ex.begin; i < ex.end; i += dilation) {
        total = Max ? combine(total, line[i]) : total + line[i];
      }
      if constexpr (!Max) {
        each_line(w, ez, is_tall ? ey : Extent{}, [&](int64_t row) {
          for (int64_t i = ex.begin; i < ex.end; i += dilation) total += x[plane + row + i];
        });
        const int64_t divisor = pool.divisor_of(ez, ey, ex);
        total = divisor == -1 ? -total : total / divisor;  // INT64_MIN / -1 would trap
      }
      y[at + k] = static_cast<T>(total);
    }
  });
}

template <bool Max>
Status reduce(Context& ctx, Pool& pool, const Tensor& in, Tensor& out) {
  return in_numeric(ctx, in.type(),
                    [&](auto& io) { return reduce_windows<Max>(io, pool, in, out); });
}

// Finds each window's maximum and its index. The last NaN wins, or else the first maximum.
template <class T>
Status find_maxima(Staging<T>& io, Pool& pool, const Tensor& in, Tensor& out, Tensor& indices) {
  const Windows& w = pool.windows;
  const T* x = io.read(in);
  T* y = io.write(out, pool.pooled_shape());
  int64_t* places = io.write_indices(indices, pool.pooled_shape());
  return each_row(io, pool, [&](int64_t plane, Extent ez, Extent ey, int64_t at, size_t) {
    for (int64_t k = 0; k < w.x.windows; ++k) {
      const Extent ex = pool.x[k];
      T most = kLowest<T>;
      int64_t place = (ez.begin * w.y.size + ey.begin) * w.x.size + ex.begin;
      each_line(w, ez, ey, [&](int64_t row) {
        for (int64_t i = row + ex.begin; i < row + ex.end; i += w.x.dilation) {
          const T value = x[plane + i];
          place = value > most ? i : place;
          most = std::max(most, value);
          if (value != value) most = value, place = i;
        }
      });
      y[at + k] = most, places[at + k] = place;
    }
  });
}

Status maxima(Context& ctx, Pool& pool, const Tensor& in, Tensor& out, Tensor& indices) {
  return in_numeric(ctx, in.type(),
                    [&](auto& io) { return find_maxima(io, pool, in, out, indices); });
}

template <size_t Dims>
Status max_pool(Context& ctx, const Tensor& in, const Ints& taps, const Ints& stride,
                const Ints& padding, const Ints& dilation, bool ceil_mode, Tensor& out) {
  Pool pool;
  DEPUTE_TRY(sliding(ctx, in, Dims, {taps, stride, padding, dilation}, ceil_mode, pool));
  return reduce<true>(ctx, pool, in, out);
}

template <size_t Dims>
Status max_pool_with_indices(Context& ctx, const Tensor& in, const Ints& taps, const Ints& stride,
                             const Ints& padding, const Ints& dilation, bool ceil_mode, Tensor& out,
                             Tensor& indices) {
  Pool pool;
  DEPUTE_TRY(sliding(ctx, in, Dims, {taps, stride, padding, dilation}, ceil_mode, pool));
  return maxima(ctx, pool, in, out, indices);
}

template <size_t Dims>
Status adaptive_max_pool(Context& ctx, const Tensor& in, const Ints& pooled, Tensor& out,
                         Tensor& indices) {
  Pool pool;
  DEPUTE_TRY(adaptive(ctx, in, Dims, pooled, pool));
  return maxima(ctx, pool, in, out, indices);
}

Status averaging(Context& ctx, bool count_padding, std::optional<int64_t> divisor, Pool& pool) {
  DEPUTE_CHECK(ctx, divisor != 0, "the divisor is 0");
  pool.count_padding = count_padding, pool.divisor = divisor;
  return {};
}

template <size_t Dims>
Status avg_pool(Context& ctx, const Tensor& in, const Ints& taps, const Ints& stride,
                const Ints& padding, bool ceil_mode, bool count_padding,
                std::optional<int64_t> divisor, Tensor& out) {
  Pool pool;
  DEPUTE_TRY(sliding(ctx, in, Dims, {taps, stride, padding, {}}, ceil_mode, pool));
  DEPUTE_TRY(averaging(ctx, count_padding, divisor, pool));
  return reduce<false>(ctx, pool, in, out);
}

template <size_t Dims>
Status adaptive_avg_pool(Context& ctx, const Tensor& in, const Ints& pooled, Tensor& out) {
  Pool pool;
  DEPUTE_TRY(adaptive(ctx, in, Dims, pooled, pool));
  return reduce<false>(ctx, pool, in, out);
}

Status check_pooled(Context& ctx, Pool& pool, const Tensor& pooled) {
  DEPUTE_CHECK(ctx, pooled.shape() == pool.pooled_shape(), "the output was ",
               Sizes(pool.pooled_shape()), ", but its gradient or indices are ", pooled.shape());
  return {};
}

// An average pool's backward pass: divides each window's gradient among the window's inputs.
Status spread(Context& ctx, Pool& pool, const Tensor& gradient, const Tensor& in, Tensor& out) {
  DEPUTE_TRY(check_pooled(ctx, pool, gradient));
  return in_floating(ctx, in.type(), [&](auto& io) -> Status {
    const auto* dy = io.read(gradient);
    auto* dx = io.write(out, in.shape());
    DEPUTE_TRY(io.status());
    std::fill_n(dx, out.numel(), 0);
    return each_row(io, pool, [&](int64_t plane, Extent ez, Extent ey, int64_t at, size_t) {
      for (int64_t k = 0; k < pool.windows.x.windows; ++k) {
        const Extent ex = pool.x[k];
        const auto part = dy[at + k] / pool.divisor_of(ez, ey, ex);
        each_line(pool.windows, ez, ey, [&](int64_t row) {
          for (int64_t i = ex.begin; i < ex.end; ++i) dx[plane + row + i] += part;
        });
      }
    });
  });
}

template <size_t Dims>
Status avg_pool_backward(Context& ctx, const Tensor& gradient, const Tensor& in, const Ints& taps,
                         const Ints& stride, const Ints& padding, bool ceil_mode,
                         bool count_padding, std::optional<int64_t> divisor, Tensor& out) {
  Pool pool;
  DEPUTE_TRY(sliding(ctx, in, Dims, {taps, stride, padding, {}}, ceil_mode, pool));
  DEPUTE_TRY(averaging(ctx, count_padding, divisor, pool));
  return spread(ctx, pool, gradient, in, out);
}

Status adaptive_avg_pool2d_backward(Context& ctx, const Tensor& gradient, const Tensor& in,
                                    Tensor& out) {
  Pool pool;
  const Sizes pooled = gradient.shape().from(leading(gradient.shape(), 2).size());
  DEPUTE_TRY(adaptive(ctx, in, 2, pooled, pool));
  return spread(ctx, pool, gradient, in, out);
}

Status max_pool2d_backward(Context& ctx, const Tensor& gradient, const Tensor& in, const Ints& taps,
                           const Ints& stride, const Ints& padding, const Ints& dilation,
                           bool ceil_mode, const Tensor& indices, Tensor& out) {
  Pool pool;
  DEPUTE_TRY(sliding(ctx, in, 2, {taps, stride, padding, dilation}, ceil_mode, pool));
  DEPUTE_TRY(check_pooled(ctx, pool, gradient));
  DEPUTE_TRY(check_pooled(ctx, pool, indices));
  DEPUTE_CHECK(ctx, indices.type() == DType::kInt64, "the indices are ", indices.type(),
               "; they must be int64");
  return in_floating(ctx, in.type(), [&](auto& io) -> Status {
    const auto* dy = io.read(gradient);
    auto* dx = io.write(out, in.shape());
    DEPUTE_TRY(io.status());
    std::fill_n(dx, out.numel(), 0);
    const int64_t size = pool.windows.size(), count = pool.windows.count();
    for (int64_t i = 0, total = indices.numel(); i < total; ++i) {
      const int64_t place = indices.as<int64_t>()[i];
      DEPUTE_CHECK(ctx, place >= 0 && place < size, "the index ", place, " is outside a plane of ",
                   size, " elements");
      dx[i / count * size + place] += dy[i];
    }
    return {};
  });
}

constexpr Kernel kKernels[] = {
    kernel<max_pool<1>>("depute::max_pool1d.out"),
    kernel<max_pool<2>>("depute::max_pool2d.out"),
    kernel<max_pool<3>>("depute::max_pool3d.out"),
    kernel<max_pool_with_indices<2>>("aten::max_pool2d_with_indices.out"),
    kernel<max_pool_with_indices<3>>("aten::max_pool3d_with_indices.out"),
    kernel<adaptive_max_pool<2>>("aten::adaptive_max_pool2d.out"),
    kernel<adaptive_max_pool<3>>("aten::adaptive_max_pool3d.out"),
    kernel<avg_pool<2>>("aten::avg_pool2d.out"),
    kernel<avg_pool<3>>("aten::avg_pool3d.out"),
    kernel<adaptive_avg_pool<2>>("aten::adaptive_avg_pool2d.out"),
    kernel<adaptive_avg_pool<3>>("aten::adaptive_avg_pool3d.out"),
    kernel<adaptive_avg_pool<2>>("aten::_adaptive_avg_pool2d.out"),
    kernel<adaptive_avg_pool<3>>("aten::_adaptive_avg_pool3d.out"),
    kernel<max_pool2d_backward>("aten::max_pool2d_with_indices_backward.grad_input"),
    kernel<avg_pool_backward<2>>("aten::avg_pool2d_backward.grad_input"),
    kernel<avg_pool_backward<3>>("aten::avg_pool3d_backward.grad_input"),
    kernel<adaptive_avg_pool2d_backward>("aten::_adaptive_avg_pool2d_backward.out"),
};

}  // namespace

Span<const Kernel> pooling_kernels() { return kKernels; }

}  // namespace depute
