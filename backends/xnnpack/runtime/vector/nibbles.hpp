// Products with 4-bit weights that have a scale for each block of 32, on x86.
//
// A byte holds an even weight and the odd one after it. So a quantized row has all its even items
// first and then the odd ones, and weights need no shuffling.
#pragma once

#include "integers.hpp"

namespace depute::xnnpack {
namespace {

// Of each block, this many words hold the even items, and as many the odd.
constexpr int kBlockWords = kNibbleBlock / 8;

DEPUTE_INLINE void split_nibbles(Words both, Words& even, Words& odd) {
  even = Words(Bytes(both & 0x0f0f0f0f) - 8), odd = Words(Bytes(both >> 4 & 0x0f0f0f0f) - 8);
}

#if defined(__AVX512VNNI__)
DEPUTE_INLINE Ints add_nibbles(Ints sum, Words x, Words weights) {
  return IntegerKind::accumulate(sum, x, weights);
}
DEPUTE_INLINE Floats block_total(Ints sum) { return __builtin_convertvector(sum, Floats); }
#else
// These sums are pairs of 16 bits, which just hold a block's: 16 * 255 * 8 is below 2 to the 15th.
DEPUTE_INLINE Ints add_nibbles(Ints sum, Words x, Words weights) {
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

DEPUTE_INLINE Floats shuffle_bytes(Vector<int64_t> x, Words order) {
#if defined(__AVX512F__)
  return Floats(_mm512_shuffle_epi8(__m512i(x), __m512i(order)));
#else
  return Floats(_mm256_shuffle_epi8(__m256i(x), __m256i(order)));
#endif
}

// A panel has, for each block, a line of even and of odd weights in turn and then one of scales.
// Its last line is the total of each column's scaled weights.
struct NibbleKind {
  static DEPUTE_INLINE int64_t lines(int64_t depth) {
    return depth + depth / (2 * kBlockWords) + 1;
  }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void multiply_tile(const Product& p, int64_t row, int64_t column,
                                                      const Word* weights, const Ahead& ahead) {
    Floats reals[Rows][Vectors] = {};
    const int64_t step = p.in_step, half = p.depth / 2;
    const Word* in = p.in + row * step;
    for (int64_t k = 0; k < half; k += kBlockWords) {
      if (k % kLineWords == 0) fetch(ahead, k * sizeof(Word));
      Ints sums[Rows][Vectors] = {};
      _Pragma("GCC unroll 1") for (int line = 0; line < 2 * kBlockWords; ++line) {
        const Word* x = in + k + line / 2 + line % 2 * half;
        add_line(sums, x, step, weights, add_nibbles);
      }
      each_of(
          sums, 0,
          DEPUTE_OF(sum) { reals[i][j / kWidth] += block_total(sum) * Floats(load(weights + j)); });
      weights += Vectors * kWidth;
      // There are too few registers for both kinds of sums, and these are the less used.
      asm("" : "+m"(reals));
    }
    each_of(
        reals, 0, DEPUTE_OF(real) {
          const RowScale by = row_scale(p, row + i);
          real = (real - Floats(load(weights + j)) * float(by.zero)) * by.scale;
        });
    FloatKind::finish(p, reals, nullptr, row, column);
  }
};

void pack_nibbles(const Weights& weights, Word* packed) {
  const Weights w = weights;
  const int64_t words = w.length / 8, blocks = words / kBlockWords;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const Place place(column, w.columns, NibbleKind::lines(2 * words));
    const int64_t columns = w.columns - column;
    const auto* from =
        reinterpret_cast<const float*>(static_cast<const char*>(w.data) + column * w.step);
    Word* to = packed + place.offset;
    Floats total = {};
    Words square[kWidth], scales[kWidth];
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t k = block * kBlockWords;
      if (k % kWidth == 0) read_square<FloatKind>(from + k, words, columns, words - k, square);
      if (block % (2 * kWidth) == 0) {
        DEPUTE_UNROLL
        for (int64_t j = 0; j < kWidth; ++j) {
          const uint16_t* row = w.scales + (column + min(j, columns - 1)) * blocks;
          scales[j] = Words(load(row + block));
        }
        transpose<Word>(scales);
      }
      Bytes sum = {};
      DEPUTE_UNROLL
      for (int j = 0; j < kBlockWords; ++j, to += 2 * place.step) {
        Words even, odd;
        split_nibbles(square[k % kWidth + j], even, odd);
        store(to, even), store(to + place.step, odd);
        sum += Bytes(even) + Bytes(odd);
      }
      const Words pair = scales[block / 2 % kWidth];
      const Words scale = block % 2 ? pair & 0xffff0000 : pair << 16;
      store(to, scale);
      to += place.step;
      total += block_total(add_nibbles(Ints{}, splat(kByteOnes), Words(sum))) * Floats(scale);
    }
    store(to, Words(total));
  }
}

void nibble_dots(const Product& p, const Weights& w) {
  const int64_t half = w.length / 8, blocks = half / kBlockWords;
  // Gives each lane the bfloat16 of its block, from the first few.
  Words order, lane;
  for (int i = 0; i < kWidth; ++i)
    order[i] = 0x01008080 + i / kBlockWords * 0x02020000, lane[i] = i;
  float sums[kMostDotRows][kGroupColumns] = {};
  for (int64_t column = 0; column < p.columns; ++column) {
    const Word* weights = static_cast<const Word*>(w.data) + column * half;
    const uint16_t* scales = w.scales + column * blocks;
    __builtin_prefetch(scales + kFar / 16, 0, 2);
    for (int64_t row = 0; row < p.rows; ++row) {
      const Word* in = p.in + row * p.in_step;
      const Words zero = splat(kByteOnes * Word(row_scale(p, row).zero));
      Floats total = {};
      each_vector<Word>(
          half, DEPUTE_EACH(k, n) {
            __builtin_prefetch(weights + k + kFar / sizeof(Word), 0, 2);
            Words even, odd;
            split_nibbles(load(weights + k), even, odd);
            Ints sum = add_nibbles(Ints{}, zero, Words(-Bytes(even) - Bytes(odd)));
            sum = add_nibbles(add_nibbles(sum, load(in + k), even), load(in + half + k), odd);
            int64_t few;
            __builtin_memcpy(&few, scales + k / kBlockWords, sizeof(few));
            const Floats part = block_total(sum) * shuffle_bytes(splat(few), order);
            total += n == kWidth ? part : lane < Word(n) ? part : Floats{};
          });
      sums[row][column] = reduce<float>(total);
    }
  }
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      Floats tile[1][1] = {{load(sums[row] + column) * row_scale(p, row).scale}};
      FloatKind::finish(p, tile, nullptr, row, column);
    }
  }
}

template <size_t First, size_t... I>
DEPUTE_INLINE Floats every_other(Floats a, Floats b, std::index_sequence<I...>) {
  return __builtin_shufflevector(a, b, (2 * I + First)...);
}

RowScale quantize_split_row(const float* in, int64_t count, Word* words) {
  const RowQuantizer quantizer(in, count);
  auto* to = reinterpret_cast<int8_t*>(words);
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
