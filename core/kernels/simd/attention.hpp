// Tiled attention with an online softmax (as in FlashAttention), so the full matrix of scores is
// never stored.
//
// Each SIMD lane holds one query: a tile of scores is K * Q^T, and the result is V^T * scores. So
// keys and values are read in place, and softmax never reduces across lanes.
#pragma once

#include "kernels/simd/multiply.hpp"
#include "kernels/simd/rows.hpp"

namespace depute::simd {
namespace {

// The range of a tile's keys that any of its queries attends to.
struct Seen {
  int64_t begin, end;
  bool masked;  // the mask changes some of their scores
};

template <class T>
Seen find_seen(const Attention<T>& a, int64_t query, int64_t queries, int64_t key, int64_t most) {
  const int64_t keys = min(min(a.keys, a.visible + query + queries - 1) - key, most);
  if (keys <= 0 || !(a.keep || a.add)) return {key, key + keys, false};
  uint8_t open[kAttentionKeys] = {}, changed[kAttentionKeys] = {};
  for (int64_t i = 0; i < (a.mask_stride ? queries : 1); ++i) {
    const int64_t at = (query + i) * a.mask_stride + key;
    if (const uint8_t* keep = a.keep) {
      for (int64_t j = 0; j < keys; ++j) open[j] |= keep[at + j], changed[j] |= !keep[at + j];
    } else {
      const T* add = a.add + at;
      for (int64_t j = 0; j < keys; ++j) {
        open[j] |= add[j] != -kInfinity<T>, changed[j] |= add[j] != 0;
      }
    }
  }
  int64_t begin = 0, end = keys;
  while (begin < end && !open[begin]) ++begin;
  while (begin < end && !open[end - 1]) --end;
  uint8_t masked = 0;
  for (int64_t j = begin; j < end; ++j) masked |= changed[j];
  return {key + begin, key + end, masked != 0};
}

// Returns one query's mask as values to add to its scores.
template <class T>
const T* mask_row(const Attention<T>& a, int64_t query, Seen seen, T* spare) {
  const int64_t at = query * a.mask_stride + seen.begin;
  if (a.add) return a.add + at;
  const uint8_t* keep = a.keep + at;
  for (int64_t j = 0; j < seen.end - seen.begin; ++j) spare[j] = keep[j] ? 0 : -kInfinity<T>;
  return spare;
}

// Initializes `scores` with the mask's tile, onto which the GEMM then accumulates.
template <class T>
void start_from_mask(const Attention<T>& a, int64_t query, int64_t queries, Seen seen, T* scores,
                     T* spare) {
  const T* first = mask_row(a, query, seen, spare);
  int64_t stride = a.mask_stride;
  if (a.keep && stride) {
    stride = kAttentionKeys;
    for (int64_t i = 1; i < queries; ++i) mask_row(a, query + i, seen, spare + i * stride);
  }
  pack<T>({first, 1, stride}, seen.end - seen.begin, queries, {scores, kNR<T>, 0});
}

// The online softmax's state for some queries: each one's largest score, sum of weights and output.
template <class T>
struct Running {
  T *most, *total, *out;
};

// Turns scores into weights, relative to the largest score so far, and rescales the earlier sums.
// The loop is compute-bound, so it uses the idle memory bandwidth to prefetch what the next two
// GEMMs will read.
template <class T>
void weigh(T* scores, int64_t keys, int64_t columns, int64_t value_dim, Running<T> running,
           const T* values, const T* next_keys) {
  constexpr int64_t width = kNR<T>;
  for (int64_t i = 0; i < columns; i += kLanes<T>) {
    T* column = scores + i;
    const Vector<T> before = load(running.most + i);
    Vector<T> most = before, other = before, total = {};
    for (int64_t j = 0; j < keys; j += 2) {
      most = max(load(column + j * width), most);
      other = max(load(column + min(j + 1, keys - 1) * width), other);
    }
    store(running.most + i, most = max(most, other));
    const Vector<T> base = most == -kInfinity<T> ? Vector<T>{} : most;
    for (int64_t j = 0; j < keys; ++j) {
      const Vector<T> weight = exp_below_one(load(column + j * width) - base);
      store(column + j * width, weight);
      total += weight;
      __builtin_prefetch(values, 0, 2), __builtin_prefetch(next_keys, 0, 2);
      values += kLanes<T>, next_keys += kLanes<T>;
    }
    const Vector<T> shrink = exp_below_one(before - base);
    store(running.total + i, load(running.total + i) * shrink + total);
    T* out = running.out + i;
    for (int64_t d = 0; d < value_dim; ++d, out += width) store(out, load(out) * shrink);
  }
}

template <class T>
void fill(T* to, int64_t count, T value) {
  for (int64_t i = 0; i < count; ++i) to[i] = value;
}

// The result for a query that sees no key.
template <class T>
T unseen(const Attention<T>& a) {
  return a.nan_if_unseen ? __builtin_nanf("") : 0;
}

template <class T>
void attend_panels(const Attention<T>& a, T* workspace) {
  constexpr int64_t width = kNR<T>;
  static_assert(kAttentionQueries % width == 0);
  const int64_t padded = (a.queries + width - 1) / width * width;
  T *scores = workspace, *spare = scores + width * kAttentionKeys;
  T *most = spare + width * kAttentionKeys, *total = most + padded;
  T *out = total + padded, *packed = out + padded * a.value_dim;
  fill(most, padded, -kInfinity<T>);
  fill<T>(total, padded * (1 + a.value_dim + a.head_dim), 0);
  pack<T>({a.query, 1, a.query_stride}, a.head_dim, a.queries, {packed, width, width * a.head_dim});
  affine<T>(packed, packed, padded * a.head_dim, {0, a.scale, 0, {}, {}});

  for (int64_t key = 0; key < a.keys; key += kAttentionKeys) {
    for (int64_t query = 0; query < a.queries; query += width) {
      const int64_t queries = min(width, a.queries - query);
      const int64_t columns = (queries + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
      const Seen seen = find_seen(a, query, queries, key, kAttentionKeys);
      const int64_t keys = seen.end - seen.begin;
      if (keys <= 0) continue;
      if (seen.masked) start_from_mask(a, query, queries, seen, scores, spare);
      multiply<T>({keys,
                   columns,
                   a.head_dim,
                   {a.key + seen.begin * a.key_stride, a.key_stride, 1},
                   {packed + query * a.head_dim, width, 0},
                   scores,
                   width,
                   seen.masked,
                   {},
                   {}});
      for (int64_t j = max(seen.begin, a.visible + query); j < seen.end; ++j) {
        fill(scores + (j - seen.begin) * width, j + 1 - a.visible - query, -kInfinity<T>);
      }
      T* sums = out + query * a.value_dim;
      const Matrix<T> values{a.value + seen.begin * a.value_stride, 1, a.value_stride};
      weigh<T>(scores, keys, columns, a.value_dim, {most + query, total + query, sums}, values.data,
               a.key + seen.end * a.key_stride);
      multiply<T>(
          {a.value_dim, columns, keys, values, {scores, width, 0}, sums, width, true, {}, {}});
    }
  }

  for (int64_t query = 0; query < a.queries; query += kLanes<T>) {
    const Vector<T> sum = load(total + query), scale = sum == 0 ? splat(unseen(a)) : 1 / sum;
    const T* sums = out + query / width * width * a.value_dim + query % width;
    each_vector<T>(
        a.value_dim, DEPUTE_EACH(d, n) {
          Vector<T> rows[kLanes<T>];
          DEPUTE_UNROLL
          for (int64_t j = 0; j < kLanes<T>; ++j) {
            rows[j] = load(sums + (d + min(j, n - 1)) * width) * scale;
          }
          transpose<T>(rows);
          for (int64_t i = 0; i < min(kLanes<T>, a.queries - query); ++i) {
            store(a.out + (query + i) * a.out_stride + d, rows[i], n);
          }
        });
  }
}

// Adds a tile of keys to one query's online softmax. With a single query, as in decoding, a lane
// per query would leave most lanes empty, so this vectorizes along the head dim.
template <class T>
void attend_alone(const Attention<T>& a, const T* query, Seen seen, const T* mask,
                  Running<T> running, T* scores) {
  const int64_t keys = seen.end - seen.begin;
  dots(query, a.key + seen.begin * a.key_stride, a.key_stride, a.head_dim, keys, scores);
  affine<T>(scores, scores, keys, {0, a.scale, 0, {}, mask});
  const T before = *running.most, most = *running.most = max(largest(scores, keys), before);
  const T base = most == -kInfinity<T> ? 0 : most;
  const T shrink = exp_below_one(splat(before - base))[0];
  *running.total = *running.total * shrink + sum_of_exps(scores, scores, keys, base);
  T* out = running.out;
  affine<T>(out, out, a.value_dim, {0, shrink, 0, {}, {}});
  const T* values = a.value + seen.begin * a.value_stride;
  const int64_t whole = a.value_dim / kLanes<T> * kLanes<T>;
  multiply<T>(
      {1, whole, keys, {scores, 0, 1}, {values, a.value_stride, kNR<T>}, out, 0, true, {}, {}});
  for (int64_t d = whole; d < a.value_dim; ++d) {
    for (int64_t j = 0; j < keys; ++j) out[d] += scores[j] * values[j * a.value_stride + d];
  }
}

// Loops over tiles of keys outermost, so that all queries and heads use a tile while it is cached.
template <class T>
void attend_few(const Attention<T>& a, T* workspace) {
  const int64_t rows = a.heads * a.queries;
  T *scores = workspace, *spare = scores + kAttentionKeys;
  T *most = spare + kAttentionKeys, *total = most + rows;
  fill(most, rows, -kInfinity<T>), fill<T>(total, rows, 0);
  for (int64_t row = 0; row < rows; ++row) fill<T>(a.out + row * a.out_stride, a.value_dim, 0);
  for (int64_t key = 0; key < a.keys; key += kAttentionKeys) {
    for (int64_t query = 0; query < a.queries; ++query) {
      const Seen seen = find_seen(a, query, 1, key, kAttentionKeys);
      if (seen.end <= seen.begin) continue;
      const T* mask = seen.masked ? mask_row(a, query, seen, spare) : nullptr;
      for (int64_t row = query; row < rows; row += a.queries) {
        attend_alone<T>(a, a.query + row * a.query_stride, seen, mask,
                        {most + row, total + row, a.out + row * a.out_stride}, scores);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* out = a.out + row * a.out_stride;
    affine<T>(out, out, a.value_dim, {0, total[row] == 0 ? unseen(a) : 1 / total[row], 0, {}, {}});
  }
}

template <class T>
void attend(const Attention<T>& a, T* workspace) {
  a.queries > kFewQueries ? attend_panels(a, workspace) : attend_few(a, workspace);
}

}  // namespace
}  // namespace depute::simd
