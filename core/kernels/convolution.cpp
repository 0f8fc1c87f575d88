// Convolutions, as GEMMs over tiles of the im2col matrix, which is never built whole. A tap is one
// position of the filter, and a plane is one channel of one image.
#include "kernels/support/gemm.hpp"
#include "kernels/support/windows.hpp"

namespace depute {
namespace {

// Here "images" are a convolution's input and "features" its output, with a plane for each filter.
// A transposed convolution is the same map run backwards, from features to images.
struct Convolution {
  Windows windows;
  int64_t batch, groups, channels, filters;  // `channels` and `filters` are per group

  int64_t k_size() const { return channels * windows.taps(); }
  Ints image_shape() { return windows.shape({batch, groups * channels}, &WindowAxis::size); }
  Ints feature_shape() { return windows.shape({batch, groups * filters}, &WindowAxis::windows); }
};

Status describe(Context& ctx, const Tensor& in, const Tensor& weight, Sizes stride, Sizes padding,
                Sizes dilation, bool transposed, Sizes output_padding, int64_t groups,
                Convolution& conv) {
  DEPUTE_CHECK(ctx, in.rank >= 3 && weight.rank == in.rank && in.type() == weight.type(),
               "cannot convolve ", in.type(), in.shape(), " with the weight ", weight.type(),
               weight.shape(), "; they need one dtype and one rank, from 3 to 5");
  DEPUTE_CHECK(
      ctx,
      groups > 0 && weight.size(0) % groups == 0 && in.size(1) % groups == 0 &&
          weight.size(0) > 0 &&
          (transposed ? in.size(1) == weight.size(0) : in.size(1) / groups == weight.size(1)),
      "the channels of ", in.shape(), " do not fit the weight ", weight.shape(), " in ", groups,
      " groups");
  conv = {{}, in.size(0), groups, weight.size(1), weight.size(0) / groups};
  Windows& windows = conv.windows;
  const size_t dims = in.rank - 2;
  DEPUTE_TRY(windows.describe(ctx, dims, {weight.shape().from(2), stride, padding, dilation}));
  if (!transposed) return windows.slide(ctx, in.shape());
  DEPUTE_CHECK(ctx, output_padding.size() <= 1 || output_padding.size() == dims,
               "the output padding is ", output_padding, "; it must have 1 or ", dims, " items");
  for (size_t dim = 0; dim < dims; ++dim) {
    WindowAxis& axis = windows[dim];
    const int64_t extra = item_or(output_padding, dim, 0);
    axis.windows = in.size(2 + dim);
    DEPUTE_CHECK(ctx, extra >= 0 && extra < std::max(axis.stride, axis.dilation),
                 "the output padding ", output_padding, " must be below the stride ", stride,
                 " or the dilation ", dilation);
    DEPUTE_CHECK(ctx, axis.windows <= INT64_MAX / 4 / axis.stride, "the stride ", stride,
                 " is too large for ", in.shape());
    axis.size = (axis.windows - 1) * axis.stride + axis.span() - 2 * axis.padding + extra;
  }
  return {};
}

// A depthwise convolution's GEMM would be too thin to be fast. Instead, each plane is copied into
// this padded layout. The columns of a row are grouped by x modulo the stride (their phase), so
// that every tap reads consecutive elements.
struct PaddedPlane {
  explicit PaddedPlane(const Windows& w)
      : layers(reach(w.z)),
        rows(reach(w.y)),
        phase(ceil_div(reach(w.x), w.x.stride)),
        row(phase * w.x.stride) {}
  static int64_t reach(const WindowAxis& axis) {
    return (axis.windows - 1) * axis.stride + axis.span();
  }
  int64_t layers, rows, phase, row;
};

template <class T>
void fill_plane(const Windows& w, const PaddedPlane& padded, const T* image, T* plane) {
  const int64_t stride = w.x.stride;
  for (int64_t phase = 0; phase < stride; ++phase) {
    const int64_t shift = phase - w.x.padding,
                  begin = std::max<int64_t>(ceil_div(-shift, stride), 0);
    const int64_t count = std::min(ceil_div(w.x.size - shift, stride), padded.phase) - begin;
    for (int64_t z = 0; count > 0 && z < std::min(w.z.size, padded.layers - w.z.padding); ++z) {
      for (int64_t y = 0; y < std::min(w.y.size, padded.rows - w.y.padding); ++y) {
        const T* __restrict from = image + (z * w.y.size + y) * w.x.size + begin * stride + shift;
        T* __restrict to = plane +
                           ((z + w.z.padding) * padded.rows + y + w.y.padding) * padded.row +
                           phase * padded.phase + begin;
        if (stride == 1) {
          std::memcpy(to, from, count * sizeof(T));
        } else if (stride == 2) {
          for (int64_t x = 0; x < count; ++x) to[x] = from[2 * x];
        } else {
          for (int64_t x = 0; x < count; ++x) to[x] = from[x * stride];
        }
      }
    }
  }
}

template <class T>
Status depthwise(Staging<T>& io, const Convolution& conv, const T* images, const T* weight,
                 const T* bias, T* features) {
  const Windows& w = conv.windows;
  const PaddedPlane padded(w);
  const simd::GemmRoutines<T>& routines = simd::gemm_routines<T>();
  const int64_t per_thread =
      round_up(padded.layers * padded.rows * padded.row + routines.lanes, 16);
  T* planes = io.scratch({io.threads(), per_thread});
  int64_t* offsets = io.template scratch_of<int64_t>({w.taps()});
  DEPUTE_TRY(io.status());
  std::fill_n(planes, io.threads() * per_thread, T{});
  for (int64_t tap = 0; tap < w.taps(); ++tap) {
    const int64_t x = tap % w.x.taps * w.x.dilation, y = tap / w.x.taps % w.y.taps * w.y.dilation;
    const int64_t z = tap / w.x.taps / w.y.taps * w.z.dilation;
    offsets[tap] =
        (z * padded.rows + y) * padded.row + x % w.x.stride * padded.phase + x / w.x.stride;
  }
  const auto run = [&](int64_t begin, int64_t end, size_t thread) {
    T* plane = planes + thread * per_thread;
    for (int64_t i = begin; i < end; ++i) {
      fill_plane(w, padded, images + i * w.size(), plane);
      T* out = features + i * conv.filters * w.count();
      for (int64_t f = i % conv.groups * conv.filters, last = f + conv.filters; f < last; ++f) {
        for (int64_t z = 0; z < w.z.windows; ++z, out += w.y.windows * w.x.windows) {
          routines.stencil({w.y.windows, w.x.windows, w.taps(), w.y.stride * padded.row, offsets,
                            plane + z * w.z.stride * padded.rows * padded.row,
                            weight + f * w.taps(), bias ? bias[f] : 0, out});
        }
      }
    }
  };
  cancellable_for(io.ctx, conv.batch * conv.groups, grain_for(0.25 * w.count() * w.taps()), run);
  return {};
}

bool suits_depthwise(const Convolution& conv) {
  const Windows& w = conv.windows;
  const PaddedPlane padded(w);
  const double padded_size = 1.0 * padded.layers * padded.rows * padded.row;
  return conv.channels == 1 && conv.filters <= 4 && padded_size <= 16.0 * w.size() + 4096;
}

bool is_pointwise(const Windows& w) {
  const auto plain = [](const WindowAxis& a) { return a.taps == 1 && a.stride == 1 && !a.padding; };
  return plain(w.z) && plain(w.y) && plain(w.x);
}

template <class T>
Status to_features(Staging<T>& io, const Convolution& conv, const T* images, const T* weight,
                   const T* bias, T* features) {
  if (suits_depthwise(conv)) return depthwise(io, conv, images, weight, bias, features);
  const Windows& w = conv.windows;
  const int64_t k_size = conv.k_size(), taps = w.taps();
  // im2col handles the same tap of several channels at once, since their bounds are the same.
  constexpr int64_t kLines = 16, kLineSize = Gemm<T>::kBlockColumns;
  const Gemm<T> gemm(io, conv.filters, w.count(), k_size);
  T* all_lines = io.scratch({io.threads(), kLines, kLineSize});
  DEPUTE_TRY(io.status());
  gemm.each_block(conv.batch * conv.groups, [&](int64_t i, Band rows, Band columns, size_t thread) {
    const int64_t filter = i % conv.groups * conv.filters;
    const T* image = images + i * conv.channels * w.size();
    const GemmOperands<T> operands{{weight + filter * k_size, k_size, 1},
                                   {image, w.size(), 1},
                                   features + i * conv.filters * w.count(),
                                   w.count(),
                                   false,
                                   bias ? bias + filter : nullptr};
    if (is_pointwise(w)) return gemm.block(operands, rows, columns, thread);
    const WindowRun run(w, columns.begin, columns.size);
    T* lines = all_lines + thread * kLines * kLineSize;
    gemm.block(operands, rows, columns, thread, [&](Band k_range, simd::Panels<T> to) {
      for (int64_t first = 0; first < std::min(taps, k_range.size); ++first) {
        for (int64_t k = first; k < k_range.size; k += kLines * taps) {
          const int64_t count = std::min(kLines, ceil_div(k_range.size - k, taps));
          const int64_t row = k_range.begin + k;
          run.im2col(row % taps, image + row / taps * w.size(), count, lines, kLineSize);
          gemm.routines.pack({lines, kLineSize, 1}, count, columns.size,
                             {to.data + k * to.row_stride, taps * to.row_stride, to.panel_stride});
        }
      }
    });
  });
  return {};
}

// The transposed direction. Each task owns a few channels of one image. It computes tiles of
// weight^T * features, and adds them to those channels with col2im.
template <class T>
Status to_images(Staging<T>& io, const Convolution& conv, const T* features, const T* weight,
                 const T* bias, T* images) {
  constexpr int64_t kColumns = Gemm<T>::kBlockColumns, kRows = 192;
  const Windows& w = conv.windows;
  const int64_t taps = w.taps();
  const int64_t per_task = std::min(ceil_div(kRows, taps), ceil_div(conv.channels, io.threads()));
  const int64_t parts = ceil_div(conv.channels, per_task);
  const Gemm<T> gemm(io, per_task * taps, w.count(), conv.filters);
  T* tiles = io.scratch({io.threads(), per_task * taps, kColumns});
  DEPUTE_TRY(io.status());
  const auto run = [&](int64_t begin, int64_t end, size_t thread) {
    T* tile = tiles + thread * per_task * taps * kColumns;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t i = task / parts, group = i % conv.groups, channel = task % parts * per_task;
      const int64_t channels = std::min(per_task, conv.channels - channel);
      T* planes = images + (i * conv.channels + channel) * w.size();
      for (int64_t c = 0; c < channels; ++c) {
        std::fill_n(planes + c * w.size(), w.size(),
                    bias ? bias[group * conv.channels + channel + c] : 0);
      }
      const T* a = weight + group * conv.filters * conv.k_size() + channel * taps;
      for (int64_t first = 0; first < w.count(); first += kColumns) {
        const int64_t count = std::min(kColumns, w.count() - first);
        const T* b = features + i * conv.filters * w.count() + first;
        gemm.block({{a, 1, conv.k_size()}, {b, w.count(), 1}, tile, kColumns}, {0, channels * taps},
                   {0, count}, thread);
        for (int64_t tap = 0; tap < taps; ++tap) {
          WindowRun(w, first, count)
              .col2im(tap, tile + tap * kColumns, taps * kColumns, channels, planes);
        }
      }
    }
  };
  cancellable_for(io.ctx, conv.batch * conv.groups * parts,
                  grain_for(0.25 * per_task * taps * w.count() * (conv.filters + 4)), run);
  return {};
}

// The weight's gradient: features * im2col(images)^T, summed over the batch.
template <class T>
Status to_weight(Staging<T>& io, const Convolution& conv, const T* images, const T* features,
                 T* weight) {
  const Windows& w = conv.windows;
  const int64_t k_size = conv.k_size(), taps = w.taps(), length = std::min<int64_t>(w.count(), 256);
  // The last run of windows may be shorter, and so needs a GEMM of another size.
  const Gemm<T> whole(io, conv.filters, k_size, length);
  const Gemm<T> rest(io, conv.filters, k_size, length ? w.count() % length : 0);
  T* lines = io.scratch({k_size, length});
  DEPUTE_TRY(io.status());
  std::fill_n(weight, conv.groups * conv.filters * k_size, T{});
  for (int64_t i = 0; length > 0 && i < conv.batch * conv.groups; ++i) {
    for (int64_t first = 0; first < w.count(); first += length) {
      const int64_t count = std::min(length, w.count() - first);
      for (int64_t tap = 0; tap < taps; ++tap) {
        WindowRun(w, first, count)
            .im2col(tap, images + i * conv.channels * w.size(), conv.channels, lines + tap * length,
                    taps * length);
      }
      (count == length ? whole : rest).run(1, [&](int64_t) {
        return GemmOperands<T>{{features + i * conv.filters * w.count() + first, w.count(), 1},
                               {lines, 1, length},
                               weight + i % conv.groups * conv.filters * k_size,
                               k_size,
                               true};
      });
    }
  }
  return {};
}

// Maps images to features, or features to images if `backwards`.
template <class T>
Status apply(Staging<T>& io, Convolution& conv, bool backwards, const T* from, const T* weight,
             const T* bias, Tensor& out) {
  T* to = io.write(out, backwards ? conv.image_shape() : conv.feature_shape());
  if (!io.status().ok() || out.numel() == 0) return io.status();
  return (backwards ? to_images<T> : to_features<T>)(io, conv, from, weight, bias, to);
}

Status convolution(Context& ctx, const Tensor& in, const Tensor& weight, const Tensor* bias,
                   const Ints& stride, const Ints& padding, const Ints& dilation, bool transposed,
                   const Ints& output_padding, int64_t groups, Tensor& out) {
  Convolution conv;
  DEPUTE_TRY(describe(ctx, in, weight, stride, padding, dilation, transposed, output_padding,
                      groups, conv));
  const int64_t planes = groups * (transposed ? conv.channels : conv.filters);
  DEPUTE_CHECK(ctx, !bias || bias->numel() == planes, "the bias is ", bias->shape(),
               ", but the output has ", planes, " channels");
  return in_numeric(ctx, in.type(), [&](auto& io) {
    return apply(io, conv, transposed, io.read(in), io.read(weight), io.read(bias), out);
  });
}

template <class T>
Status sum_planes(Staging<T>& io, const T* x, Sizes sizes, Tensor& out) {
  T* sums = io.write(out, sizes.from(1).first(1));
  DEPUTE_TRY(io.status());
  const int64_t size = product(sizes.from(2));
  for (int64_t c = 0; c < sizes[1]; ++c) {
    double total = 0;
    for (int64_t n = 0; size > 0 && n < sizes[0]; ++n) {
      total += simd::layers<T>().sum(x + (n * sizes[1] + c) * size, size, 0);
    }
    sums[c] = static_cast<T>(total);
  }
  return {};
}

Status convolution_backward(Context& ctx, const Tensor& gradient, const Tensor& in,
                            const Tensor& weight, Ignored /*bias_sizes*/, const Ints& stride,
                            const Ints& padding, const Ints& dilation, bool transposed,
                            const Ints& output_padding, int64_t groups, List<bool> wanted,
                            Tensor* of_in, Tensor* of_weight, Tensor* of_bias) {
  Convolution conv;
  DEPUTE_TRY(describe(ctx, in, weight, stride, padding, dilation, transposed, output_padding,
                      groups, conv));
  const Ints expected = transposed ? conv.image_shape() : conv.feature_shape();
  DEPUTE_CHECK(ctx, gradient.shape() == expected, "the gradient is ", gradient.shape(),
               ", but the output was ", Sizes(expected));
  DEPUTE_CHECK(ctx, wanted.size() == 3, "the mask has ", wanted.size(), " items, not 3");
  // An output that is not wanted may be None.
  Tensor* outs[] = {of_in, of_weight, of_bias};
  for (size_t i = 0; i < 3; ++i) outs[i] = wanted[i] ? outs[i] : nullptr;
  return in_floating(ctx, in.type(), [&](auto& io) -> Status {
    const auto *x = io.read(in), *dy = io.read(gradient);
    if (outs[0])
      DEPUTE_TRY(apply(io, conv, !transposed, dy, io.read(weight), decltype(x){}, *outs[0]));
    if (outs[1]) {
      auto* dw = io.write(*outs[1], weight.shape());
      if (weight.numel())
        DEPUTE_TRY(to_weight(io, conv, transposed ? dy : x, transposed ? x : dy, dw));
    }
    return outs[2] ? sum_planes(io, dy, gradient.shape(), *outs[2]) : Status{};
  });
}

constexpr Kernel kKernels[] = {
    kernel<convolution>("aten::convolution.out"),
    kernel<convolution_backward>("aten::convolution_backward.out"),
};

}  // namespace

Span<const Kernel> convolution_kernels() { return kKernels; }

}  // namespace depute
