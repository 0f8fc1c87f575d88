// The x86 GEMM that multiplies dynamically quantized int8 rows (A) by 4-bit or 5-bit weights. Each
// block of 32 weights along K has its own scale.
//
// A byte holds the weights at an even and the following odd position along K. So that the weights
// need no shuffling, each row of A is stored with all its even elements first, then the odd ones.
// Each block of 32 is summed in integers, then scaled and accumulated in fp32.
// With 5 bits, a column's nibbles are followed by the top bits of its even, then its odd weights.
#pragma once

#include "int8_gemm.hpp"

namespace depute::xnnpack {
namespace {

// A block has this many 32-bit groups of even elements, and as many of odd elements.
constexpr int kBlockGroups = kInt4Block / 8;

DEPUTE_INLINE void split_nibbles(Groups both, Groups& even, Groups& odd) {
  even = Groups(Bytes(both & 0x0f0f0f0f) - 8), odd = Groups(Bytes(both >> 4 & 0x0f0f0f0f) - 8);
}

// Adds 16 to each byte whose bit is set in the bits at `from`.
DEPUTE_INLINE Groups add_fifth_bits(Groups bytes, const char* from) {
#if defined(__AVX512F__)
  uint64_t bits;
  __builtin_memcpy(&bits, from, sizeof(bits));
  return Groups(_mm512_mask_add_epi8(__m512i(bytes), bits, __m512i(bytes), _mm512_set1_epi8(16)));
#else
  constexpr Vector<int64_t> kWhichByte = {0, 0x0101010101010101, 0x0202020202020202,
                                          0x0303030303030303};
  const auto which_bit = Bytes(splat<uint64_t>(0x8040201008040201));
  Group32 bits;
  __builtin_memcpy(&bits, from, sizeof(bits));
  const auto spread = Bytes(_mm256_shuffle_epi8(__m256i(splat(bits)), __m256i(kWhichByte)));
  return bytes | (Groups((spread & which_bit) == which_bit) & 0x10101010);
#endif
}

// Loads one vector of a column's weights, starting at its 32-bit group `k`. The column's nibbles
// take `groups` such groups. The weights are unsigned: 2^(Bits - 1) stands for zero.
template <int Bits>
DEPUTE_INLINE void load_unsigned(const char* column, int64_t groups, int64_t k, Groups& even,
                                 Groups& odd) {
  const Groups both = load(reinterpret_cast<const Group32*>(column) + k);
  even = both & 0x0f0f0f0f, odd = both >> 4 & 0x0f0f0f0f;
  if constexpr (Bits == 5) {
    even = add_fifth_bits(even, column + 4 * groups + k / 2);
    odd = add_fifth_bits(odd, column + 4 * groups + (groups + k) / 2);
  }
}

#if defined(__AVX512VNNI__)
constexpr bool kSumsAreShort = false;
DEPUTE_INLINE Ints add_nibbles(Ints sum, Groups x, Groups weights) {
  return Int8Traits::accumulate(sum, x, weights);
}
DEPUTE_INLINE Ints less(Ints a, Ints b) { return a - b; }
DEPUTE_INLINE Floats block_total(Ints sum) { return __builtin_convertvector(sum, Floats); }
#else
// Without VNNI a lane holds two int16 sums. They cannot overflow in a block of 4-bit weights, as
// 16 * 255 * 8 < 2^15, or in half a block of 5-bit weights.
constexpr bool kSumsAreShort = true;
DEPUTE_INLINE Ints add_nibbles(Ints sum, Groups x, Groups weights) {
  Ints product;
  asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
      : "+v"(sum), "=&v"(product)
      : "v"(x), "v"(weights));
  return sum;
}
DEPUTE_INLINE Ints less(Ints a, Ints b) { return Ints(Vector<uint16_t>(a) - Vector<uint16_t>(b)); }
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
template <int Bits>
struct BlockMicrokernel {
  static constexpr int kParts = kSumsAreShort && Bits == 5 ? 2 : 1,
                       kPartGroups = 2 * kBlockGroups / kParts;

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
      const Group32* scales = weights + 2 * kBlockGroups * Vectors * kWidth;
      for (int first = 0; first < 2 * kBlockGroups; first += kPartGroups) {
        Ints sums[Rows][Vectors] = {};
        _Pragma("GCC unroll 1") for (int group = first; group < first + kPartGroups; ++group) {
          const Group32* x = in + k + group / 2 + group % 2 * half;
          update_tile(sums, x, stride, weights, add_nibbles);
        }
        each_in_tile(
            sums, DEPUTE_ON(sum) {
              reals[i][j / kWidth] += block_total(sum) * Floats(load(scales + j));
            });
      }
      weights += Vectors * kWidth;
      // Registers cannot hold both `sums` and `reals`, so force the less used `reals` into memory.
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

template <int Bits>
void pack_blocks(const Weights& weights, Group32* packed) {
  const Weights w = weights;
  const int64_t groups = w.length / 8, blocks = groups / kBlockGroups;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const PanelPosition position(column, w.columns, BlockMicrokernel<Bits>::panel_rows(2 * groups));
    const int64_t columns = w.columns - column;
    const char* from = static_cast<const char*>(w.data) + column * w.stride;
    Group32* to = packed + position.offset;
    Floats total = {};
    // With 4 bits, `square` holds both nibbles. With 5, it holds the even weights.
    Groups square[kWidth], odds[kWidth], scales[kWidth];
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t k = block * kBlockGroups;
      if (k % kWidth == 0 && Bits == 4) {
        load_transposed<F32Traits>(reinterpret_cast<const float*>(from) + k, groups, columns,
                                   groups - k, square);
      } else if (k % kWidth == 0) {
        DEPUTE_UNROLL
        for (int64_t j = 0; j < kWidth; ++j) {
          load_unsigned<Bits>(from + min(j, columns - 1) * w.stride, groups, k, square[j], odds[j]);
        }
        transpose<Group32>(square), transpose<Group32>(odds);
      }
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
        if constexpr (Bits == 4) {
          split_nibbles(square[k % kWidth + j], even, odd);
        } else {
          even = Groups(Bytes(square[k % kWidth + j]) - 16),
          odd = Groups(Bytes(odds[k % kWidth + j]) - 16);
        }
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

// Multiplies all the rows by a few columns, so that each vector of weights is unpacked only once.
//
// Let w be an unsigned weight, h its zero point, and x and z an input and its zero point, each
// minus 128. A lane needs sum((w - h) * (x - z)) = sum(w * x) - z * sum(w) - h * sum(x - z).
// The last term is the same for every column.
template <int Bits, int Rows, int Columns>
DEPUTE_INLINE void gemv_tile(const Gemm& p, const Weights& w, int64_t column, float (*sums)[kNC]) {
  constexpr Group32 kSignBits = 0x80808080;
  const int64_t half = w.length / 8, blocks = half / kBlockGroups;
  // `order` is a byte shuffle that gives each lane its block's bfloat16 scale as a float.
  Groups order, lane;
  for (int i = 0; i < kWidth; ++i)
    order[i] = 0x01008080 + i / kBlockGroups * 0x02020000, lane[i] = i;
  // `zeros` holds z, not -z, because -z may be 128 and overflow int8. So z * sum(w) is subtracted.
  Groups zeros[Rows];
  for (int i = 0; i < Rows; ++i)
    zeros[i] = splat(kByteOnes * Group32(row_quantization(p, i).zero_point)) ^ kSignBits;
  const Groups offset = splat(kByteOnes << (Bits - 1));
  Floats totals[Rows][Columns] = {};
  each_vector<Group32>(
      half, DEPUTE_EACH(k, n) {
        Groups even[Columns], odd[Columns];
        Floats scales[Columns];
        DEPUTE_UNROLL
        for (int j = 0; j < Columns; ++j) {
          const int64_t at = min(column + j, p.columns - 1);
          const char* weights = static_cast<const char*>(w.data) + at * w.stride;
          __builtin_prefetch(weights + k * Bits + kPrefetchBytes + Columns * w.stride, 0, 2);
          if (Bits == 5)
            __builtin_prefetch(weights + k * Bits + kPrefetchBytes + Columns * w.stride + 64, 0, 2);
          load_unsigned<Bits>(weights, half, k, even[j], odd[j]);
          int64_t few;
          __builtin_memcpy(&few, w.scales + at * blocks + k / kBlockGroups, sizeof(few));
          scales[j] = shuffle_bytes(splat(few), order);
          if (n < kWidth) scales[j] = lane < Group32(n) ? scales[j] : Floats{};
        }
        DEPUTE_UNROLL
        for (int i = 0; i < Rows; ++i) {
          const Group32* in = p.in + i * p.in_stride + k;
          const Groups x_even = load(in) ^ kSignBits, x_odd = load(in + half) ^ kSignBits;
          const Ints common = less(add_nibbles(Ints{}, offset + offset, zeros[i]),
                                   add_nibbles(add_nibbles(Ints{}, offset, x_even), offset, x_odd));
          DEPUTE_UNROLL
          for (int j = 0; j < Columns; ++j) {
            const Ints sum = less(add_nibbles(add_nibbles(common, even[j], x_even), odd[j], x_odd),
                                  add_nibbles(Ints{}, even[j] + odd[j], zeros[i]));
            totals[i][j] += block_total(sum) * scales[j];
          }
        }
      });
  DEPUTE_UNROLL
  for (int j = 0; j < Columns; ++j) {
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) sums[i][column + j] = reduce<float>(totals[i][j]);
  }
}

template <int Bits, int Rows = kMaxGemvRows>
void gemv_blocks(const Gemm& p, const Weights& w) {
  if constexpr (Rows > 1) {
    if (p.rows < Rows) return gemv_blocks<Bits, Rows - 1>(p, w);
  }
  constexpr int kColumns = kRegisters == 32 && Rows <= 2 ? 4 : 2;
  float sums[Rows][kNC] = {};
  for (int64_t column = 0; column < p.columns; column += kColumns) {
    const uint16_t* scales = w.scales + column * (w.length / kInt4Block);
    for (int64_t at = 0; at < kColumns * w.length / kInt4Block; at += 32)
      __builtin_prefetch(scales + at + kPrefetchBytes / 8, 0, 2);
    gemv_tile<Bits, Rows, kColumns>(p, w, column, sums);
  }
  for (int64_t row = 0; row < Rows; ++row) {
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
