// The linear layers of a mixture of experts. A choice is one token routed to one expert. Choices
// are sorted by expert, so each chosen expert's weights are read once. The weights of other experts
// are never read. depute/compiler/decompositions/experts.py defines the op and the formats of its
// weights.
#include "kernels/simd/routines.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

constexpr int64_t kTaskColumns = 32;

// Returns the bits per weight (4, 8, or 32 for floats), or 0 for invalid dtypes or shapes.
int weight_bits(const Tensor& weight, const Tensor* scales, int64_t k_size) {
  if (weight.rank != 3) return 0;
  const auto has_scales = [&](DType type, const Ints& sizes) {
    return scales && scales->type() == type && scales->shape() == sizes;
  };
  const int64_t count = weight.size(0), columns = weight.size(1);
  if (weight.type() == DType::kUInt8) {
    const bool fits = k_size % simd::kExpertGroup == 0 && weight.size(2) == k_size / 2;
    return fits && has_scales(DType::kInt16, {count, columns, k_size / simd::kExpertGroup}) ? 4 : 0;
  }
  if (weight.size(2) != k_size) return 0;
  if (weight.type() == DType::kInt8) return has_scales(DType::kFloat32, {count, columns}) ? 8 : 0;
  return is_floating(weight.type()) && !scales ? 32 : 0;
}

Status expert_linear(Context& ctx, const Tensor& in, const Tensor& experts, const Tensor& weight,
                     const Tensor* scales, Tensor& out) {
  DEPUTE_CHECK(
      ctx,
      in.rank == 3 && experts.rank == 2 && experts.type() == DType::kInt64 &&
          in.size(0) == experts.size(0) && (in.size(1) == 1 || in.size(1) == experts.size(1)),
      "the input ", in.shape(), " does not fit the choices ", experts.type(), experts.shape());
  const int64_t k_size = in.size(2), choices = experts.numel();
  const int bits = weight_bits(weight, scales, k_size);
  DEPUTE_CHECK(ctx, bits, "the weights ", weight.type(), weight.shape(),
               " or their scales do not fit ", k_size, " inputs");
  const int64_t count = weight.size(0), columns = weight.size(1), *chosen = experts.as<int64_t>();
  return staged<float>(ctx, [&](Staging<float>& io) -> Status {
    const float* x = io.read(in);
    const auto* weights = static_cast<const int8_t*>(bits == 32 ? io.read(weight) : weight.data);
    float* y = io.write(out, Ints{experts.size(0), experts.size(1), columns});
    int64_t *starts = io.scratch_of<int64_t>({count + 2}),
            *active = io.scratch_of<int64_t>({count});
    const float** rows_in = io.scratch_of<const float*>({choices});
    float** rows_out = io.scratch_of<float*>({choices});
    DEPUTE_TRY(io.status());

    // A counting sort, after which expert e has the rows from starts[e] up to starts[e + 1].
    std::fill_n(starts, count + 2, 0);
    for (int64_t i = 0; i < choices; ++i) {
      DEPUTE_CHECK(ctx, chosen[i] >= 0 && chosen[i] < count, "the index ", chosen[i],
                   " is out of range for ", count, " experts");
      ++starts[chosen[i] + 2];
    }
    int64_t active_count = 0;
    for (int64_t e = 0; e < count; ++e) {
      if (starts[e + 2]) active[active_count++] = e;
      starts[e + 2] += starts[e + 1];
    }
    for (int64_t i = 0; i < choices; ++i) {
      const int64_t at = starts[chosen[i] + 1]++;
      rows_in[at] = x + (in.size(1) == 1 ? i / experts.size(1) : i) * k_size;
      rows_out[at] = y + i * columns;
    }

    const int64_t across = ceil_div(columns, kTaskColumns);
    const size_t scale_bytes = scales && count ? scales->nbytes() / count : 0;
    const auto multiply = [&](int64_t begin, int64_t end, size_t) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t e = active[task / across], first = task % across * kTaskColumns;
        simd::expert_routine()({bits, starts[e + 1] - starts[e], k_size, first,
                                std::min(first + kTaskColumns, columns), rows_in + starts[e],
                                rows_out + starts[e], weights + e * columns * k_size * bits / 8,
                                scales ? scales->as<char>() + e * scale_bytes : nullptr});
      }
    };
    cancellable_for(ctx, active_count * across, grain_for(0.5 * kTaskColumns * k_size), multiply);
    return {};
  });
}

constexpr Kernel kKernels[] = {kernel<expert_linear>("depute::expert_linear.out", kFast)};

}  // namespace

Span<const Kernel> experts_kernels() { return kKernels; }

}  // namespace depute
