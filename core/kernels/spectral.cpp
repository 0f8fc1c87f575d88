// Fourier transforms, and the ops that make and take apart complex numbers.
#include <cmath>

#include "kernels/support/elementwise.hpp"
#include "kernels/support/fft.hpp"
#include "kernels/support/lanes.hpp"

namespace depute {
namespace {

// An FFT of length `points` along one dim. Only the first `kept` results are output. With
// `to_real`, the input is half of a Hermitian sequence.
struct Stage {
  int64_t dim, points, kept;
  int64_t normalization;  // 0 for none, 1 divides by sqrt(points), and 2 by points
  bool inverse, to_real;
};

// `from` is float32 or complex64.
Status run_stage(Context& ctx, In from, Stage stage, Tensor& to) {
  Lanes lanes;
  DEPUTE_TRY(lanes_along(ctx, from.shape(), stage.dim, lanes));
  const int64_t n = stage.points, given = stage.to_real ? n / 2 + 1 : n;
  DEPUTE_CHECK(ctx, n >= 1 && given <= lanes.length, "cannot transform ", n, " points from dim ",
               stage.dim, " of ", from.shape());
  const Ints shape = spliced(from.shape(), stage.dim, 1, Ints{stage.kept});
  DEPUTE_TRY(scratch_tensor(ctx, stage.to_real ? DType::kFloat32 : DType::kComplex64, shape, to));
  if (lanes.count() == 0) return {};
  Fft fft;
  DEPUTE_TRY(fft.plan(ctx, n));
  Complex128* buffers;
  DEPUTE_TRY(ctx.scratch(fft.workspace() * (lanes.count() > 1 ? ctx.threads() : 1), buffers));
  const double scale = 1 / std::pow(n, stage.normalization / 2.0), sign = stage.inverse ? -1 : 1;
  const bool from_real = from.type() == DType::kFloat32;

  ctx.parallel_for(
      lanes.count(), grain_for(32 * n), [&](int64_t begin, int64_t end, size_t thread) {
        Complex128* data = buffers + thread * fft.workspace();
        for (int64_t lane = begin; lane < end; ++lane) {
          for (int64_t k = 0, at = lanes.start(lane); k < given; ++k, at += lanes.inner) {
            const Complex x = from_real ? Complex(from.as<float>()[at]) : from.as<Complex>()[at];
            data[k] = {x.real(), sign * x.imag()};
          }
          for (int64_t k = given; k < n; ++k) data[k] = std::conj(data[n - k]);
          fft.forward(data);
          int64_t at = lanes.with_length(stage.kept).start(lane);
          for (int64_t k = 0; k < stage.kept; ++k, at += lanes.inner) {
            if (stage.to_real) {
              to.as<float>()[at] = scale * data[k].real();
            } else {
              // Make these bins exactly real, or a rounding error could flip their phase.
              const bool is_real = from_real && (k == 0 || 2 * k == n);
              to.as<Complex>()[at] =
                  Complex(scale * data[k].real(), is_real ? 0 : scale * sign * data[k].imag());
            }
          }
        }
      });
  return {};
}

// Applies the complex transform `plain` along each of `dims`. If `half` is set, the last of `dims`
// gets that real transform instead. It runs before the others if it is real-to-complex, and after
// them if it is complex-to-real.
Status transform(Context& ctx, Tensor data, Sizes dims, Stage plain, std::optional<Stage> half,
                 Tensor& out) {
  DEPUTE_CHECK(ctx, data.type() != DType::kFloat64, "transforms of float64 are not implemented");
  if (data.type() != DType::kComplex64) DEPUTE_TRY(cast_to(ctx, DType::kFloat32, data));
  const auto run = [&](Stage stage) { return run_stage(ctx, Tensor(data), stage, data); };
  if (half && !half->to_real) DEPUTE_TRY(run(*half));
  for (int64_t dim : dims.first(dims.size() - half.has_value())) {
    plain.dim = dim;
    plain.points = plain.kept = data.size(dim);
    DEPUTE_TRY(run(plain));
  }
  if (half && half->to_real) DEPUTE_TRY(run(*half));
  return copy_tensor(ctx, data, out);
}

Status check_dims(Context& ctx, In in, Sizes dims, bool may_be_none) {
  DEPUTE_CHECK(ctx, dims.empty() ? may_be_none : in.rank > 0, "cannot transform the dims ", dims,
               " of ", in.shape());
  return DimSet().add(ctx, dims, in.rank);
}

Status c2c(Context& ctx, In in, const Ints& dims, int64_t normalization, bool forward,
           Tensor& out) {
  DEPUTE_TRY(check_dims(ctx, in, dims, true));
  return transform(ctx, in, dims, {0, 0, 0, normalization, !forward, false}, {}, out);
}

Status r2c(Context& ctx, In in, const Ints& dims, int64_t normalization, bool onesided,
           Tensor& out) {
  DEPUTE_TRY(check_dims(ctx, in, dims, false));
  const int64_t n = in.size(dims.back());
  const Stage stage{dims.back(), n, onesided ? n / 2 + 1 : n, normalization, false, false};
  return transform(ctx, in, dims, stage, stage, out);
}

Status c2r(Context& ctx, In in, const Ints& dims, int64_t normalization, int64_t n, Tensor& out) {
  DEPUTE_TRY(check_dims(ctx, in, dims, false));
  DEPUTE_CHECK(ctx, out.rank == in.rank, "the result cannot have ", out.rank, " dims");
  const int64_t last = dims.back() < 0 ? dims.back() + in.rank : dims.back();
  DEPUTE_TRY(ctx.resize(out, spliced(in.shape(), last, 1, Ints{n})));
  return transform(ctx, in, dims, {0, 0, 0, normalization, true, false},
                   Stage{last, n, n, normalization, true, true}, out);
}

Status conj(Context& ctx, In in, Tensor& out) {
  if (out.type() != DType::kComplex64) return copy_tensor(ctx, in, out);
  return map<kComplexes>(ctx, out, [](Complex z) { return std::conj(z); }, in);
}

Status complex(Context& ctx, In real, In imaginary, Tensor& out) {
  const auto op = [](float x, float y) { return Complex(x, y); };
  return map_as<kFloats>(ctx, DType::kFloat32, out, op, real, imaginary);
}

Status polar(Context& ctx, In radius, In angle, Tensor& out) {
  const auto op = [](float r, float a) { return Complex(r * std::cos(a), r * std::sin(a)); };
  return map_as<kFloats>(ctx, DType::kFloat32, out, op, radius, angle);
}

Status angle(Context& ctx, In in, Tensor& out) {
  const auto op = [](auto x) {
    if constexpr (kIsComplex<decltype(x)>) {
      return std::arg(x);
    } else {
      return x != x ? x : x < 0 ? decltype(x)(kPi) : 0;
    }
  };
  return map_as<kInexact>(ctx, promote(in.type(), out.type()), out, op, in);
}

constexpr Kernel kKernels[] = {
    kernel<c2c>("aten::_fft_c2c.out", kComplex),
    kernel<r2c>("aten::_fft_r2c.out", kComplex),
    kernel<c2r>("aten::_fft_c2r.out", kComplex),
    kernel<conj>("aten::_conj_physical.out", kInPlace | kComplex),
    kernel<conj>("aten::_conj_copy.out", kInPlace | kComplex),
    kernel<complex>("aten::complex.out", kComplex),
    kernel<polar>("aten::polar.out", kComplex),
    kernel<angle>("aten::angle.out", kComplex),
};

}  // namespace

Span<const Kernel> spectral_kernels() { return kKernels; }

}  // namespace depute
