// The functions that are built on exp and log, and softmax.
#include <cmath>

#include "kernels/simd/routines.hpp"
#include "kernels/support/elementwise.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

template <class T>
Status activate_as(Context& ctx, simd::Activation activation, const Tensor& in, Tensor& out) {
  const auto function = simd::layers<T>().activate[activation];
  constexpr DType kType = dtype_of<T>();
  ctx.parallel_for(in.numel(), grain_for(4), [&](int64_t begin, int64_t end, size_t) {
    if (in.type() == kType && out.type() == kType) {
      return function(in.as<T>() + begin, out.as<T>() + begin, end - begin);
    }
    constexpr int64_t kRun = 256;
    T values[kRun];
    for (int64_t i = begin; i < end; i += kRun) {
      const int64_t count = std::min(kRun, end - i);
      convert(in.as<char>() + i * element_size(in.type()), in.type(), values, kType, count);
      function(values, values, count);
      convert(values, kType, out.as<char>() + i * element_size(out.type()), out.type(), count);
    }
  });
  return {};
}

Status activate(Context& ctx, simd::Activation activation, const Tensor& in, Tensor& out) {
  DEPUTE_CHECK(ctx, in.type() != DType::kComplex64 && is_floating(out.type()), "the input is ",
               in.type(), " and the output ", out.type(), "; they must be real and floating");
  DEPUTE_TRY(ctx.resize(out, in.shape()));
  const bool wide = in.type() == DType::kFloat64 || out.type() == DType::kFloat64;
  return (wide ? activate_as<double> : activate_as<float>)(ctx, activation, in, out);
}

template <simd::Activation Which>
Status unary(Context& ctx, const Tensor& in, Tensor& out) {
  return activate(ctx, Which, in, out);
}

Status gelu(Context& ctx, const Tensor& in, std::string_view approximate, Tensor& out) {
  DEPUTE_CHECK(ctx, approximate == "none" || approximate == "tanh", "approximate is '", approximate,
               "'; it must be 'none' or 'tanh'");
  return activate(ctx, approximate == "tanh" ? simd::kGeluTanh : simd::kGelu, in, out);
}

Status softplus(Context& ctx, const Tensor& in, Scalar beta, Scalar threshold, Tensor& out) {
  if (beta.real == 1 && threshold.real == 20) return activate(ctx, simd::kSoftplus, in, out);
  const auto op = [=](auto x) {
    const auto scaled = x * like(x, beta);
    return scaled > like(x, threshold) ? x : std::log1p(std::exp(scaled)) / like(x, beta);
  };
  return map<kFloats>(ctx, out, op, in);
}

template <class T>
Status softmax_along(Staging<T>& io, const Tensor& in, int64_t dim, bool log, Tensor& out) {
  const T* x = io.read(in);
  T* y = io.write(out, in.shape());
  if (!io.status().ok() || in.numel() == 0) return io.status();
  const int64_t length = in.rank ? in.size(dim) : 1;
  const int64_t inner = in.rank ? product(in.shape().from(dim + 1)) : 1;
  constexpr int64_t kColumns = 64;
  const int64_t parts = ceil_div(inner, kColumns), tasks = in.numel() / length / inner * parts;
  const simd::LayerRoutines<T>& layers = simd::layers<T>();
  const int64_t grain = grain_for(4.0 * length * std::min(inner, kColumns) + 64);
  io.ctx.parallel_for(tasks, grain, [&](int64_t begin, int64_t end, size_t) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % parts * kColumns, at = task / parts * length * inner + column;
      if (inner == 1) {
        layers.softmax_row(x + at, y + at, length, log);
      } else {
        layers.softmax_columns(x + at, y + at, length, inner, std::min(kColumns, inner - column),
                               log);
      }
    }
  });
  return {};
}

// The ignored argument is `dtype` or `half_to_float`. The dtype of `out` already reflects it.
template <bool Log>
Status softmax(Context& ctx, const Tensor& in, int64_t dim, Ignored, Tensor& out) {
  const int64_t rank = std::max<int32_t>(in.rank, 1);
  DEPUTE_CHECK(ctx, dim >= -rank && dim < rank, "dim is ", dim, ", but the input is ", in.shape());
  const bool cast_first = in.type() != out.type();
  if (cast_first) {
    DEPUTE_TRY(ctx.resize(out, in.shape()));
    convert(in.data, in.type(), out.data, out.type(), in.numel());
  }
  return in_floating(ctx, out.type(), [&](auto& io) {
    return softmax_along(io, cast_first ? out : in, dim < 0 ? dim + rank : dim, Log, out);
  });
}

constexpr Kernel kKernels[] = {
    kernel<unary<simd::kExp>>("aten::exp.out", kInPlace),
    kernel<unary<simd::kSigmoid>>("aten::sigmoid.out", kInPlace),
    kernel<unary<simd::kTanh>>("aten::tanh.out", kInPlace),
    kernel<unary<simd::kErf>>("aten::erf.out", kInPlace),
    kernel<unary<simd::kSilu>>("aten::silu.out", kInPlace),
    kernel<unary<simd::kLog1p>>("aten::log1p.out", kInPlace),
    kernel<unary<simd::kExpm1>>("aten::expm1.out", kInPlace),
    kernel<softplus>("aten::softplus.out", kInPlace),
    kernel<gelu>("aten::gelu.out", kInPlace),
    kernel<softmax<false>>("aten::softmax.int_out", kInPlace),
    kernel<softmax<false>>("aten::_softmax.out", kInPlace),
    kernel<softmax<true>>("aten::log_softmax.int_out", kInPlace),
    kernel<softmax<true>>("aten::_log_softmax.out", kInPlace),
};

}  // namespace

Span<const Kernel> transcendental_kernels() { return kKernels; }

}  // namespace depute
