// Scaled dot-product attention. This file checks and broadcasts the arguments, and divides heads
// and queries among the threads; the inner loops are in simd/attention.hpp.
#include <cmath>

#include "kernels/simd/routines.hpp"
#include "kernels/support/batches.hpp"
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

// The batch dims of the keys or values. In grouped-query attention, each of their heads serves
// `repeats` consecutive query heads.
struct KeyBatch {
  KeyBatch(const Tensor& tensor, const Tensor& query, bool grouped)
      : batch(leading(tensor.shape(), 2)) {
    if (!grouped || tensor.rank < 3 || query.rank < 3 || tensor.size(-3) == 0) return;
    if (query.size(-3) % tensor.size(-3) != 0) return;
    repeats = query.size(-3) / tensor.size(-3);
    batch[batch.size() - 1] = query.size(-3);
  }
  int64_t item(int64_t index, Sizes joint) const {
    return source_item(index, batch, joint) / repeats;
  }

  Ints batch;
  int64_t repeats = 1;
};

struct Arguments {
  const Tensor &query, &key, &value, *mask;
  bool causal;
  std::optional<double> scale;
  bool grouped;
  // Whether a row of scores that are all -inf gives NaN, as softmax does, instead of zeros.
  bool plain = false;
};

// Expands a mask that is broadcast along the keys, so that each row has one element per key.
template <class U>
const U* widen(AnyStaging& io, const U* mask, int64_t rows, int64_t keys) {
  U* wide = io.scratch_of<U>({rows, keys});
  for (int64_t i = 0; io.status().ok() && i < rows; ++i)
    std::fill_n(wide + i * keys, keys, mask[i]);
  return wide;
}

// Returns one past the index of the last key that any row of the mask keeps. Attention stops there,
// which skips the unused end of a KV cache.
int64_t keys_in_use(const uint8_t* keep, int64_t rows, int64_t keys) {
  constexpr int64_t kRun = 64;
  int64_t used = 0;
  for (const uint8_t* row = keep + rows * keys; row != keep;) {
    row -= keys;
    int64_t end = keys;
    for (; end - kRun >= used; end -= kRun) {
      uint8_t any = 0;
      for (int64_t j = 0; j < kRun; ++j) any |= row[end - kRun + j];
      if (any) break;
    }
    while (end > used && !row[end - 1]) --end;
    used = end;
  }
  return used;
}

template <class T>
Status attend(Staging<T>& io, const Arguments& a, Tensor& out) {
  Context& ctx = io.ctx;
  const int64_t queries = a.query.size(-2), keys = a.key.size(-2);
  const int64_t head_dim = a.query.size(-1), value_dim = a.value.size(-1);
  const Sizes query_batch = leading(a.query.shape(), 2);
  const KeyBatch key(a.key, a.query, a.grouped), value(a.value, a.query, a.grouped);
  const Ints batch = joint_batch(joint_batch(query_batch, key.batch), value.batch);
  DEPUTE_CHECK(ctx,
               a.key.size(-1) == head_dim && a.value.size(-2) == keys &&
                   expands(query_batch, batch) && expands(key.batch, batch) &&
                   expands(value.batch, batch),
               "the queries ", a.query.shape(), ", keys ", a.key.shape(), " and values ",
               a.value.shape(), " do not fit each other");
  Ints scores = batch;
  scores.push_back(queries);
  Ints sizes = scores;
  scores.push_back(keys), sizes.push_back(value_dim);
  const Sizes mask = a.mask ? a.mask->shape() : Sizes();
  DEPUTE_CHECK(ctx, expands(mask, scores), "the mask is ", mask, ", but the scores are ",
               Sizes(scores));

  T* y = io.write(out, sizes);
  if (!io.status().ok() || out.numel() == 0) return io.status();
  const T *q = io.read(a.query), *k = io.read(a.key), *v = io.read(a.value);
  const bool is_bool = a.mask && a.mask->type() == DType::kBool;
  const uint8_t* keep = is_bool ? a.mask->as<uint8_t>() : nullptr;
  const T* add = is_bool ? nullptr : io.read(a.mask);
  const int64_t mask_rows = mask.size() < 2 ? 1 : mask[mask.size() - 2];
  if (mask.empty() || mask.back() != keys) {
    if (keep) keep = widen(io, keep, product(mask), keys);
    if (add) add = widen(io, add, product(mask), keys);
  }
  const int64_t per_thread =
      simd::kAttentionQueries * (head_dim + value_dim + simd::kAttentionSpare);
  T* workspace = io.scratch(
      {io.threads(), simd::kAttentionQueries, head_dim + value_dim + simd::kAttentionSpare});
  DEPUTE_TRY(io.status());

  const T scale = static_cast<T>(a.scale.value_or(1 / std::sqrt(std::max<double>(head_dim, 1))));
  const int64_t blocks = ceil_div(queries, simd::kAttentionQueries);
  const int64_t mask_stride = mask_rows == 1 ? 0 : keys;
  const int64_t used = keep && keys ? keys_in_use(keep, product(leading(mask, 1)), keys) : keys;
  const double cost =
      0.25 * std::min(queries + 4, simd::kAttentionQueries) * used * (head_dim + value_dim);
  // Decoding is bound by reading the keys and values, so the query heads that share them are
  // computed in one call.
  const bool together = queries <= simd::kFewQueries && key.repeats > 1 &&
                        key.repeats == value.repeats && product(leading(mask, 2)) == 1;
  const int64_t grain =
      std::max(grain_for(cost), together ? ceil_div(product(batch), io.threads()) : 1);
  cancellable_for(
      ctx, product(batch) * blocks, grain, [&](int64_t begin, int64_t end, size_t thread) {
        for (int64_t task = begin, heads = 1; task < end; task += heads) {
          if (together)
            heads =
                std::min({end - task, key.repeats - task % key.repeats, simd::kAttentionQueries});
          const int64_t head = task / blocks, first = task % blocks * simd::kAttentionQueries;
          const int64_t mask_at =
              source_item(head, leading(mask, 2), batch) * mask_rows * keys + first * mask_stride;
          simd::layers<T>().attend(
              {std::min(simd::kAttentionQueries, queries - first), used, head_dim, value_dim,
               q + (source_item(head, query_batch, batch) * queries + first) * head_dim,
               k + key.item(head, batch) * keys * head_dim,
               v + value.item(head, batch) * keys * value_dim,
               y + (head * queries + first) * value_dim, head_dim, head_dim, value_dim, value_dim,
               scale, a.causal ? first + 1 : keys, keep ? keep + mask_at : nullptr,
               add ? add + mask_at : nullptr, mask_stride, heads, a.plain && keys},
              workspace + thread * per_thread);
        }
      });
  return {};
}

Status run(Context& ctx, const Arguments& a, Tensor& out) {
  DEPUTE_CHECK(ctx, a.query.rank >= 2 && a.key.rank >= 2 && a.value.rank >= 2, "the queries ",
               a.query.shape(), ", keys ", a.key.shape(), " and values ", a.value.shape(),
               " must each have at least 2 dimensions");
  return in_floating(ctx, a.query.type(), [&](auto& io) { return attend(io, a, out); });
}

Status plain_attention(Context& ctx, const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor* bias, double scale, Tensor& out) {
  return run(ctx, {query, key, value, bias, false, scale, false, true}, out);
}

Status attention(Context& ctx, const Tensor& query, const Tensor& key, const Tensor& value,
                 const Tensor* mask, double dropout, bool causal, std::optional<double> scale,
                 bool grouped, Tensor& out) {
  if (dropout != 0)
    return ctx.unsupported("dropout_p is ", dropout, "; export the model in eval mode");
  return run(ctx, {query, key, value, mask, causal, scale, grouped}, out);
}

constexpr Kernel kKernels[] = {
    kernel<attention>("depute::scaled_dot_product_attention.out", kFast),
    kernel<plain_attention>("depute::plain_attention.out", kFast),
};

}  // namespace

Span<const Kernel> attention_kernels() { return kKernels; }

}  // namespace depute
