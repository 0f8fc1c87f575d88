// The ops of the language models that ExecuTorch exports: writing a KV cache, and attention over
// it. Their tensors are [batch, position, head, width].
#include <cmath>

#include "kernels/simd/routines.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

// Copies the tokens of `value` to the cache positions in `indices`, or else to `start` onwards.
Status write_cache(Context& ctx, const Tensor& value, Tensor& cache, int64_t start,
                   const Tensor* indices) {
  DEPUTE_CHECK(ctx,
               value.rank == 4 && cache.rank == 4 && value.type() == cache.type() &&
                   value.size(0) == cache.size(0) && value.size(2) == cache.size(2) &&
                   value.size(3) == cache.size(3) && cache.capacity >= cache.nbytes(),
               "cannot write ", value.type(), value.shape(), " to the cache ", cache.type(),
               cache.shape());
  const int64_t count = value.size(1), rows = cache.size(1);
  DEPUTE_CHECK(
      ctx,
      !indices || (indices->type() == DType::kInt64 && indices->shape() == value.shape().first(2)),
      "the indices do not fit ", value.shape());
  DEPUTE_CHECK(ctx, indices || (start >= 0 && start <= rows - count), count,
               " tokens at the position ", start, " do not fit a cache of ", rows);
  const size_t bytes = value.size(2) * value.size(3) * element_size(value.type());
  for (int64_t i = 0; bytes && i < value.size(0) * count; ++i) {
    const int64_t row = indices ? indices->as<int64_t>()[i] : start + i % count;
    DEPUTE_CHECK(ctx, row >= 0 && row < rows, "the index ", row, " is past a cache of ", rows);
    std::memmove(cache.as<char>() + (i / count * rows + row) * bytes, value.as<char>() + i * bytes,
                 bytes);
  }
  return {};
}

// These two ops update the cache in place. Their output tensor is a placeholder that nothing reads.
Status update_cache(Context& ctx, const Tensor& value, Tensor& cache, int64_t start, Tensor&) {
  return write_cache(ctx, value, cache, start, nullptr);
}

Status update_cache_at(Context& ctx, const Tensor& value, Tensor& cache, int64_t start,
                       const Tensor& indices, Tensor&) {
  return write_cache(ctx, value, cache, start, &indices);
}

// Queries, keys or values. In int8, each head has a scale and a zero point for each position.
struct Operand {
  const Tensor& items;
  const Tensor *zeros = nullptr, *scales = nullptr;

  bool is_valid() const {
    if (items.rank != 4 || items.numel() == 0) return false;
    if (items.type() != DType::kInt8) return is_floating(items.type());
    const int64_t rows = items.numel() / items.size(3);
    return zeros && scales && zeros->type() == DType::kInt8 && zeros->numel() == rows &&
           scales->type() == DType::kFloat32 && scales->numel() == rows;
  }

  // Returns floats in the tensor's layout, of which only the first `used` positions are set.
  const float* read(Staging<float>& io, int64_t used) const {
    if (items.type() != DType::kInt8) return io.read(items);
    const int64_t heads = items.size(2), width = items.size(3), each = items.size(1) * heads;
    float* reals = io.scratch({(items.size(0) - 1) * each + used * heads, width});
    for (int64_t item = 0; io.status().ok() && item < items.size(0); ++item) {
      for (int64_t row = item * each; row < item * each + used * heads; ++row) {
        const float zero = zeros->as<int8_t>()[row], scale = scales->as<float>()[row];
        const int8_t* from = items.as<int8_t>() + row * width;
        for (int64_t i = 0; i < width; ++i) reals[row * width + i] = (from[i] - zero) * scale;
      }
    }
    return reals;
  }
};

struct Settings {
  int64_t start;
  const Tensor* mask;
  double dropout;
  bool causal;
  std::optional<double> scale;
};

Status attend_cache(Context& ctx, Operand query, Operand key, Operand value, Settings s,
                    Tensor& out) {
  const Sizes q = query.items.shape(), k = key.items.shape();
  DEPUTE_CHECK(ctx,
               query.is_valid() && key.is_valid() && value.is_valid() && k == value.items.shape() &&
                   q[0] == k[0] && q[3] == k[3] && q[2] % k[2] == 0,
               "the queries ", q, ", keys ", k, " and values ", value.items.shape(),
               " do not fit each other or their scales");
  const int64_t queries = q[1], heads = q[2], width = q[3], rows = k[1];
  DEPUTE_CHECK(ctx, s.start >= 0 && s.start <= rows && (s.mask || queries <= rows - s.start),
               queries, " tokens at the position ", s.start, " do not fit a cache of ", rows);
  DEPUTE_CHECK(ctx,
               !s.mask || (is_floating(s.mask->type()) && s.mask->shape() == Ints{queries, rows}),
               "the mask must be floats of the sizes [", queries, ", ", rows, "]");
  if (s.dropout != 0) return ctx.unsupported("dropout_p is ", s.dropout);
  const int64_t keys = s.mask ? rows : s.start + queries;
  return staged<float>(ctx, [&](Staging<float>& io) -> Status {
    const float *x = query.read(io, queries), *mask = io.read(s.mask);
    const float *all_keys = key.read(io, keys), *all_values = value.read(io, keys);
    const int64_t per_thread = simd::kAttentionQueries * (2 * width + simd::kAttentionSpare);
    float *y = io.write(out, q), *workspace = io.scratch({io.threads(), per_thread});
    DEPUTE_TRY(io.status());
    const float scale = s.scale.value_or(1 / std::sqrt(double(width)));
    const int64_t blocks = ceil_div(queries, simd::kAttentionQueries);
    const auto attend = [&](int64_t begin, int64_t end, size_t thread) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % blocks * simd::kAttentionQueries, head = task / blocks % heads;
        const int64_t item = task / blocks / heads;
        const int64_t at = ((item * queries + first) * heads + head) * width;
        const int64_t cached = (item * rows * k[2] + head / (heads / k[2])) * width;
        simd::layers<float>().attend(
            {std::min(simd::kAttentionQueries, queries - first), keys, width, width, x + at,
             all_keys + cached, all_values + cached, y + at, heads * width, k[2] * width,
             k[2] * width, heads * width, scale, s.causal ? s.start + first + 1 : keys, nullptr,
             mask ? mask + first * rows : nullptr, rows},
            workspace + thread * per_thread);
      }
    };
    cancellable_for(ctx, q[0] * heads * blocks, grain_for(2.0 * keys * width), attend);
    return {};
  });
}

Status custom_sdpa(Context& ctx, In query, In key, In value, int64_t start, const Tensor* mask,
                   double dropout, bool causal, std::optional<double> scale, Tensor& out) {
  return attend_cache(ctx, {query}, {key}, {value}, {start, mask, dropout, causal, scale}, out);
}

Status quantized_sdpa(Context& ctx, In query, In key, In value, int64_t start, const Tensor* mask,
                      double dropout, bool causal, std::optional<double> scale,
                      const Tensor* query_zeros, const Tensor* query_scales,
                      const Tensor* key_zeros, const Tensor* key_scales, const Tensor* value_zeros,
                      const Tensor* value_scales, bool heads_first, Tensor& out) {
  if (heads_first) return ctx.unsupported("is_seq_at_dim_2 is true. Export the model without it");
  return attend_cache(ctx, {query, query_zeros, query_scales}, {key, key_zeros, key_scales},
                      {value, value_zeros, value_scales}, {start, mask, dropout, causal, scale},
                      out);
}

Status sdpa_with_cache(Context& ctx, In query, In key, In value, Tensor& keys, Tensor& values,
                       int64_t start, Ignored /*count*/, const Tensor* mask, double dropout,
                       bool causal, std::optional<double> scale, Tensor& out) {
  DEPUTE_TRY(write_cache(ctx, key, keys, start, nullptr));
  DEPUTE_TRY(write_cache(ctx, value, values, start, nullptr));
  return custom_sdpa(ctx, query, keys, values, start, mask, dropout, causal, scale, out);
}

constexpr Kernel kKernels[] = {
    kernel<custom_sdpa>("llama::custom_sdpa.out"),
    kernel<quantized_sdpa>("llama::custom_quantized_sdpa.out"),
    kernel<sdpa_with_cache>("llama::sdpa_with_kv_cache.out"),
    kernel<update_cache>("llama::update_cache.out"),
    kernel<update_cache_at>("llama::update_cache_with_indices.out"),
};

}  // namespace

Span<const Kernel> llama_kernels() { return kKernels; }

}  // namespace depute
