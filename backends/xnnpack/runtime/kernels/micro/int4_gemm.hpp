// The GEMM of dynamically quantized int8 rows and 4-bit weights with a scale per 32, for x86.
//
// A byte holds the weights at an even and the following odd position along K. So that the weights
// need no shuffling, each row of A is stored with all its even elements first, then the odd ones.
// Each block of 32 is summed in integers, then scaled and accumulated in fp32.
#pragma once

#include "int8_gemm.hpp"

namespace depute::xnnpack {
namespace {

// A block has this many 32-bit groups of even elements, and as many of odd elements.
constexpr int kBlockGroups = kInt4Block / 8;

DEPUTE_INLINE void split_nibbles(Groups both, Groups& even, Groups& odd) {
  even = Groups(Bytes(both & 0x0f0f0f0f) - 8), odd = Groups(Bytes(both >> 4 & 0x0f0f0f0f) - 8);
}

#if defined(__AVX512VNNI__)
DEPUTE_INLINE Ints add_nibbles(Ints sum, Groups x, Groups weights) {
  return Int8Traits::accumulate(sum, x, weights);
}
DEPUTE_INLINE Floats block_total(Ints sum) { return __builtin_convertvector(sum, Floats); }
#else
// Without VNNI a lane holds two int16 sums. They cannot overflow in a block: 16 * 255 * 8 < 2^15.
DEPUTE_INLINE Ints add_nibbles(Ints sum, Groups x, Groups weights) {
  Ints product;
  asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
      : "+v"(sum), "=&v"(product)
      : "v"(x), "v"(weights));
  return sum;
}
DEPUTE_INLINE Floats block_total(Ints sum) {
  asm("vpmaddwd %1, %0, %0" : "+v"(sum) : "v"(splat(kShortOnes)));
  return __builtin_convertvector(sum, Floats);
}
#endif

DEPUTE_INLINE Floats shuffle_bytes(Vector<int64_t> x, Groups order) {
#if defined(__AVX512F__)
  return Floats(_mm512_shuffle_epi8(__m512i(x), __m512i(order)));
#else
  return Floats(_mm256_shuffle_epi8(__m256i(x), __m256i(order)));
#endif
}

// A packed panel holds the weights as int8. For each block, rows of even and of odd weights
// alternate, and a row of scales follows. The last row is the sum of each column's scaled weights.
struct Int4Microkernel {
  static DEPUTE_INLINE int64_t panel_rows(int64_t k_size) {
    return k_size + k_size / (2 * kBlockGroups) + 1;
  }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void multiply_tile(const Gemm& p, int64_t row, int64_t column,
                                                      const Group32* weights,
                                                      const PrefetchRange& prefetch) {
    Floats reals[Rows][Vectors] = {};
    const int64_t stride = p.in_stride, half = p.k_size / 2;
    const Group32* in = p.in + row * stride;
    for (int64_t k = 0; k < half; k += kBlockGroups) {
      if (k % kCacheLine == 0) prefetch_range(prefetch, k * sizeof(Group32));
      Ints sums[Rows][Vectors] = {};
      _Pragma("GCC unroll 1") for (int group = 0; group < 2 * kBlockGroups; ++group) {
        const Group32* x = in + k + group / 2 + group % 2 * half;
        update_tile(sums, x, stride, weights, add_nibbles);
      }
      each_in_tile(
          sums,
          DEPUTE_ON(sum) { reals[i][j / kWidth] += block_total(sum) * Floats(load(weights + j)); });
      weights += Vectors * kWidth;
      // The registers cannot hold both tiles, so force the less used fp32 tile to stay in memory.
      asm("" : "+m"(reals));
    }
    each_in_tile(
        reals, DEPUTE_ON(real) {
          const RowQuantization q = row_quantization(p, row + i);
          real = (real - Floats(load(weights + j)) * float(q.zero_point)) * q.scale;
        });
    F32Traits::apply_epilogue(p, reals, nullptr, row, column);
  }
};

void pack_int4(const Weights& weights, Group32* packed) {
  const Weights w = weights;
  const int64_t groups = w.length / 8, blocks = groups / kBlockGroups;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const PanelPosition position(column, w.columns, Int4Microkernel::panel_rows(2 * groups));
    const int64_t columns = w.columns - column;
    const auto* from =
        reinterpret_cast<const float*>(static_cast<const char*>(w.data) + column * w.stride);
    Group32* to = packed + position.offset;
    Floats total = {};
    Groups square[kWidth], scales[kWidth];
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t k = block * kBlockGroups;
      if (k % kWidth == 0)
        load_transposed<F32Traits>(from + k, groups, columns, groups - k, square);
      if (block % (2 * kWidth) == 0) {
        DEPUTE_UNROLL
        for (int64_t j = 0; j < kWidth; ++j) {
          const uint16_t* row = w.scales + (column + min(j, columns - 1)) * blocks;
          scales[j] = Groups(load(row + block));
        }
        transpose<Group32>(scales);
      }
      Bytes sum = {};
      DEPUTE_UNROLL
      for (int j = 0; j < kBlockGroups; ++j, to += 2 * position.stride) {
        Groups even, odd;
        split_nibbles(square[k % kWidth + j], even, odd);
        store(to, even), store(to + position.stride, odd);
        sum += Bytes(even) + Bytes(odd);
      }
      const Groups pair = scales[block / 2 % kWidth];
      const Groups scale = block % 2 ? pair & 0xffff0000 : pair << 16;
      store(to, scale);
      to += position.stride;
      total += block_total(add_nibbles(Ints{}, splat(kByteOnes), Groups(sum))) * Floats(scale);
    }
    store(to, Groups(total));
  }
}

void gemv_int4(const Gemm& p, const Weights& w) {
  const int64_t half = w.length / 8, blocks = half / kBlockGroups;
  // `order` is a byte shuffle that gives each lane its block's bfloat16 scale as a float.
  Groups order, lane;
  for (int i = 0; i < kWidth; ++i)
    order[i] = 0x01008080 + i / kBlockGroups * 0x02020000, lane[i] = i;
  float sums[kMaxGemvRows][kNC] = {};
  for (int64_t column = 0; column < p.columns; ++column) {
    const Group32* weights = static_cast<const Group32*>(w.data) + column * half;
    const uint16_t* scales = w.scales + column * blocks;
    __builtin_prefetch(scales + kPrefetchBytes / 16, 0, 2);
    for (int64_t row = 0; row < p.rows; ++row) {
      const Group32* in = p.in + row * p.in_stride;
      const Groups zero = splat(kByteOnes * Group32(row_quantization(p, row).zero_point));
      Floats total = {};
      each_vector<Group32>(
          half, DEPUTE_EACH(k, n) {
            __builtin_prefetch(weights + k + kPrefetchBytes / sizeof(Group32), 0, 2);
            Groups even, odd;
            split_nibbles(load(weights + k), even, odd);
            Ints sum = add_nibbles(Ints{}, zero, Groups(-Bytes(even) - Bytes(odd)));
            sum = add_nibbles(add_nibbles(sum, load(in + k), even), load(in + half + k), odd);
            int64_t few;
            __builtin_memcpy(&few, scales + k / kBlockGroups, sizeof(few));
            const Floats part = block_total(sum) * shuffle_bytes(splat(few), order);
            total += n == kWidth ? part : lane < Group32(n) ? part : Floats{};
          });
      sums[row][column] = reduce<float>(total);
    }
  }
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      Floats tile[1][1] = {{load(sums[row] + column) * row_quantization(p, row).scale}};
      F32Traits::apply_epilogue(p, tile, nullptr, row, column);
    }
  }
}

template <size_t First, size_t... I>
DEPUTE_INLINE Floats every_other(Floats a, Floats b, std::index_sequence<I...>) {
  return __builtin_shufflevector(a, b, (2 * I + First)...);
}

RowQuantization quantize_row_even_odd(const float* in, int64_t count, Group32* groups) {
  const RowQuantizer quantizer(in, count);
  auto* to = reinterpret_cast<int8_t*>(groups);
  for (int64_t i = 0; i < count / 2; i += kWidth) {
    const Floats a = load(in + 2 * i), b = load(in + 2 * i + kWidth);
    const auto lanes = std::make_index_sequence<kWidth>();
    narrow_unsigned(to + i, quantizer(every_other<0>(a, b, lanes)));
    narrow_unsigned(to + count / 2 + i, quantizer(every_other<1>(a, b, lanes)));
  }
  return quantizer.result;
}

}  // namespace
}  // namespace depute::xnnpack
