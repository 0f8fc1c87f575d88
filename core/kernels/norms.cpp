// Batch, group, layer and RMS norm. The variance takes a second pass, which avoids cancellation.
#include <cmath>
#include <limits>

#include "kernels/simd/routines.hpp"
#include "kernels/support/batches.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

template <class T>
struct Moments {
  T mean;
  double variance;
  T inverse_deviation(double eps) const { return static_cast<T>(1 / std::sqrt(variance + eps)); }
};

// The mean and variance of `runs` runs of `length` elements, which start `stride` apart.
template <class T>
Moments<T> moments(const T* x, int64_t length, int64_t runs = 1, int64_t stride = 0) {
  const simd::LayerRoutines<T>& layers = simd::layers<T>();
  const double count = static_cast<double>(length) * runs;
  if (count == 0) return {0, std::numeric_limits<double>::quiet_NaN()};
  // Summing differences from the first value keeps a large common offset from causing rounding.
  const T center = std::isfinite(x[0]) ? x[0] : 0;
  double sum = 0, squares = 0;
  for (int64_t i = 0; i < runs; ++i) sum += layers.sum(x + i * stride, length, center);
  const T mean = static_cast<T>(center + sum / count);
  for (int64_t i = 0; i < runs; ++i) squares += layers.sum_of_squares(x + i * stride, length, mean);
  return {mean, squares / count};
}

Status check_lengths(Context& ctx, int64_t length, std::initializer_list<const Tensor*> tensors) {
  for (const Tensor* tensor : tensors) {
    DEPUTE_CHECK(ctx, !tensor || tensor->numel() == length, "a weight, bias or statistic is ",
                 tensor->shape(), ", but it must have ", length, " elements");
  }
  return {};
}

// Layer norm if `centered`, else RMS norm.
struct RowNorm {
  Sizes shape;
  const Tensor *weight, *bias;
  std::optional<double> eps;
  bool centered;
  Tensor *mean = nullptr, *inverse_deviation = nullptr;
};

template <class T>
Status normalize_rows(Staging<T>& io, const Tensor& in, const RowNorm& norm, Tensor& out) {
  Ints kept = leading(in.shape(), norm.shape.size());
  DEPUTE_CHECK(io.ctx, in.shape().from(kept.size()) == norm.shape, "the input is ", in.shape(),
               "; it must end in ", norm.shape);
  const int64_t length = product(norm.shape), rows = length || norm.mean ? product(kept) : 0;
  DEPUTE_TRY(check_lengths(io.ctx, length, {norm.weight, norm.bias}));
  while (kept.size() < in.shape().size()) kept.push_back(1);
  const T *x = io.read(in), *weight = io.read(norm.weight), *bias = io.read(norm.bias);
  T* y = io.write(out, in.shape());
  T* means = norm.mean ? io.write(*norm.mean, kept) : nullptr;
  T* scales = norm.mean ? io.write(*norm.inverse_deviation, kept) : nullptr;
  DEPUTE_TRY(io.status());
  const simd::LayerRoutines<T>& layers = simd::layers<T>();
  const double eps = norm.eps.value_or(std::numeric_limits<T>::epsilon());
  io.ctx.parallel_for(rows, grain_for(length + 32), [&](int64_t begin, int64_t end, size_t) {
    for (int64_t i = begin; i < end; ++i) {
      const T* row = x + i * length;
      const Moments<T> m = norm.centered
                               ? moments(row, length)
                               : Moments<T>{0, layers.sum_of_squares(row, length, 0) / length};
      const T scale = m.inverse_deviation(eps);
      layers.affine(row, y + i * length, length, {m.mean, scale, 0, weight, bias});
      if (means) means[i] = m.mean, scales[i] = scale;
    }
  });
  return {};
}

Status row_norm(Context& ctx, const Tensor& in, const RowNorm& norm, Tensor& out) {
  return in_floating(ctx, in.type(), [&](auto& io) { return normalize_rows(io, in, norm, out); });
}

Status layer_norm(Context& ctx, const Tensor& in, const Ints& shape, const Tensor* weight,
                  const Tensor* bias, double eps, Ignored /*cudnn*/, Tensor& out) {
  return row_norm(ctx, in, {shape, weight, bias, eps, true}, out);
}

Status native_layer_norm(Context& ctx, const Tensor& in, const Ints& shape, const Tensor* weight,
                         const Tensor* bias, double eps, Tensor& out, Tensor& mean,
                         Tensor& inverse_deviation) {
  return row_norm(ctx, in, {shape, weight, bias, eps, true, &mean, &inverse_deviation}, out);
}

Status rms_norm(Context& ctx, const Tensor& in, const Ints& shape, const Tensor* weight,
                std::optional<double> eps, Tensor& out) {
  return row_norm(ctx, in, {shape, weight, nullptr, eps, false}, out);
}

Status group_norm(Context& ctx, const Tensor& in, const Tensor* weight, const Tensor* bias,
                  int64_t batch, int64_t channels, int64_t size, int64_t groups, double eps,
                  Tensor& out, Tensor& mean, Tensor& inverse_deviation) {
  DEPUTE_CHECK(ctx,
               in.rank >= 2 && in.size(0) == batch && in.size(1) == channels &&
                   product(in.shape().from(2)) == size && groups > 0 && channels % groups == 0,
               "cannot read ", in.shape(), " as ", batch, " items of ", channels, " channels of ",
               size, " elements, in ", groups, " groups");
  DEPUTE_TRY(check_lengths(ctx, channels, {weight, bias}));
  return in_floating(ctx, in.type(), [&](auto& io) -> Status {
    const auto *x = io.read(in), *w = io.read(weight), *b = io.read(bias);
    auto *y = io.write(out, in.shape()), *means = io.write(mean, Ints{batch, groups});
    auto* scales = io.write(inverse_deviation, Ints{batch, groups});
    DEPUTE_TRY(io.status());
    const auto& layers = simd::layers<std::decay_t<decltype(*y)>>();
    const int64_t members = channels / groups, length = members * size;
    ctx.parallel_for(batch * groups, grain_for(length + 32),
                     [&](int64_t begin, int64_t end, size_t) {
                       for (int64_t i = begin; i < end; ++i) {
                         const auto m = moments(x + i * length, length);
                         const auto scale = m.inverse_deviation(eps);
                         for (int64_t at = i * length, c = i % groups * members;
                              at < (i + 1) * length; at += size, ++c) {
                           layers.affine(x + at, y + at, size,
                                         {m.mean, w ? scale * w[c] : scale, b ? b[c] : 0, {}, {}});
                         }
                         means[i] = m.mean, scales[i] = scale;
                       }
                     });
    return {};
  });
}

// If `running_mean` is null, the statistics are computed from the batch, and are also written to
// the outputs `mean` and `inverse_deviation`.
struct BatchNorm {
  const Tensor *weight, *bias, *running_mean, *running_variance;
  double eps;
  Tensor &mean, &inverse_deviation;
};

template <class T>
Status normalize_channels(Staging<T>& io, const Tensor& in, const BatchNorm& norm, Tensor& out) {
  DEPUTE_CHECK(io.ctx, in.rank >= 2, "the input is ", in.shape(),
               "; it needs a batch and channels");
  const int64_t batch = in.size(0), channels = in.size(1), size = product(in.shape().from(2));
  DEPUTE_TRY(check_lengths(io.ctx, channels,
                           {norm.weight, norm.bias, norm.running_mean, norm.running_variance}));
  const T *x = io.read(in), *weight = io.read(norm.weight), *bias = io.read(norm.bias);
  const T *running_mean = io.read(norm.running_mean), *variance = io.read(norm.running_variance);
  const Ints saved{norm.running_mean ? 0 : channels};
  T *y = io.write(out, in.shape()), *means = io.write(norm.mean, saved);
  T *inverses = io.write(norm.inverse_deviation, saved), *scales = io.scratch({channels});
  DEPUTE_TRY(io.status());
  const double cost = norm.running_mean ? 16 : 1.0 * batch * (size + 32);
  io.ctx.parallel_for(channels, grain_for(cost), [&](int64_t begin, int64_t end, size_t) {
    for (int64_t c = begin; c < end; ++c) {
      const Moments<T> m = norm.running_mean ? Moments<T>{running_mean[c], variance[c]}
                                             : moments(x + c * size, size, batch, channels * size);
      scales[c] = m.inverse_deviation(norm.eps);
      if (!norm.running_mean) means[c] = m.mean, inverses[c] = scales[c];
      if (weight) scales[c] *= weight[c];
    }
  });
  const T* centers = norm.running_mean ? running_mean : means;
  const simd::LayerRoutines<T>& layers = simd::layers<T>();
  io.ctx.parallel_for(
      size ? batch * channels : 0, grain_for(size + 8), [&](int64_t begin, int64_t end, size_t) {
        for (int64_t i = begin, c = begin % channels; i < end;
             ++i, c = c + 1 == channels ? 0 : c + 1) {
          const T shift = bias ? bias[c] : 0;
          if (size == 1) {
            y[i] = (x[i] - centers[c]) * scales[c] + shift;
          } else {
            layers.affine(x + i * size, y + i * size, size, {centers[c], scales[c], shift, {}, {}});
          }
        }
      });
  return {};
}

Status batch_norm(Context& ctx, const Tensor& in, const BatchNorm& norm, Tensor& out) {
  return in_floating(ctx, in.type(),
                     [&](auto& io) { return normalize_channels(io, in, norm, out); });
}

Status batch_norm_no_training(Context& ctx, const Tensor& in, const Tensor* weight,
                              const Tensor* bias, const Tensor& running_mean,
                              const Tensor& running_variance, Ignored /*momentum*/, double eps,
                              Tensor& out, Tensor& mean, Tensor& inverse_deviation) {
  return batch_norm(
      ctx, in, {weight, bias, &running_mean, &running_variance, eps, mean, inverse_deviation}, out);
}

Status batch_norm_legit(Context& ctx, const Tensor& in, const Tensor* weight, const Tensor* bias,
                        const Tensor& running_mean, const Tensor& running_variance, bool training,
                        Ignored momentum, double eps, Tensor& out, Tensor& mean,
                        Tensor& inverse_deviation) {
  if (training)
    return ctx.unsupported(
        "training is set, which would change the running statistics in place; export the "
        "functional form");
  return batch_norm_no_training(ctx, in, weight, bias, running_mean, running_variance, momentum,
                                eps, out, mean, inverse_deviation);
}

Status batch_norm_no_stats(Context& ctx, const Tensor& in, const Tensor* weight, const Tensor* bias,
                           Ignored /*training*/, Ignored /*momentum*/, double eps, Tensor& out,
                           Tensor& mean, Tensor& inverse_deviation) {
  return batch_norm(ctx, in, {weight, bias, nullptr, nullptr, eps, mean, inverse_deviation}, out);
}

constexpr Kernel kKernels[] = {
    kernel<layer_norm>("depute::layer_norm.out", kInPlace | kFast),
    kernel<native_layer_norm>("aten::native_layer_norm.out", kFast),
    kernel<rms_norm>("depute::rms_norm.out", kInPlace | kFast),
    kernel<group_norm>("aten::native_group_norm.out"),
    kernel<batch_norm_no_training>("aten::_native_batch_norm_legit_no_training.out"),
    kernel<batch_norm_legit>("aten::_native_batch_norm_legit.out"),
    kernel<batch_norm_no_stats>("aten::_native_batch_norm_legit.no_stats_out"),
};

}  // namespace

Span<const Kernel> norms_kernels() { return kKernels; }

}  // namespace depute
