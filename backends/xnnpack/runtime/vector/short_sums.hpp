// Exact products of int8 on x86 without VNNI, with most sums in 16 bits.
//
// Two words take five instructions if their products are first added in 16 bits, and eight if all
// are widened. Such a short sum cannot overflow, whatever the weights, while its four inputs are
// small, and they mostly are. So each row is surveyed once, and marks its words that need more.
//
// The instruction multiplies unsigned bytes by signed ones. Inputs whose zero is 0 are the unsigned
// side. Others are `Centred` on their zero, and then the weights have 128 added.
#pragma once

#include "integers.hpp"

namespace depute::xnnpack {
namespace {

// A bit for each word that has one of `bits`.
DEPUTE_INLINE Word words_with(Shorts x, Word bits) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(x), __m512i(splat(bits)));
#else
  return _mm256_movemask_ps(__m256((Words(x) & bits) == 0)) ^ 0xff;
#endif
}

template <size_t... I>
DEPUTE_INLINE Shorts plus_neighbour(Shorts x, std::index_sequence<I...>) {
  return x + Shorts(__builtin_shufflevector(Words(x), Words(x), (I ^ 1)...));
}

template <bool Centred>
struct ShortSums {
  using Item = int8_t;
  using Sum = Ints;
  static constexpr int64_t kPerWord = 4;
  static constexpr bool kTotals = false;
  // More would need more registers, and be marked more often.
  static constexpr int kMostRows = 3;
  // A weight of up to 255 allows a sum of 127 on each side of 0. A signed one allows 255.
  static constexpr Word kTooLarge = (Centred ? 0xff80 : 0xff00) * kShortOnes;

  using Marks = uint64_t;
  // What follows a row's last line.
  struct Survey {
    // Takes out what the weights' 128 adds.
    Word start;
    // In each byte.
    Word zero;
    // A bit for each word of four lines: those that cannot share a short sum with their neighbour,
    // and those too large for one of their own.
    struct {
      Marks shared, alone;
    } marks[1];
  };
  static constexpr int64_t kMarked = 4 * kLineWords, kSmallRows = kMostRows;

  static DEPUTE_INLINE int64_t lines(int64_t depth) { return depth; }
  static DEPUTE_INLINE Words load_weights(const int8_t* from, int64_t count) {
    return load_bytes(from, count) ^ (Centred ? 0x80 * kByteOnes : 0);
  }

  static void survey_rows(Word* row, int64_t count, int64_t step, int64_t length,
                          const Rescaling& given) {
    using Unsigned = Vector<uint8_t>;
    const int64_t depth = (length + kPerWord - 1) / kPerWord;
    const Words ones = splat(kByteOnes);
    const auto lanes = std::make_index_sequence<kWidth>();
    for (int64_t i = 0; i < count; ++i, row += step) {
      const Word zero =
          kByteOnes * (given.rows ? reinterpret_cast<const RowScale*>(given.rows + i * step)->zero
                                  : given.in_zero);
      const Unsigned zeros = Unsigned(splat(zero));
      Survey& survey = *reinterpret_cast<Survey*>(row + round_up(depth, kLineWords));
      Ints total = {};
      for (int64_t first = 0; first < depth; first += kMarked) {
        Marks shared_marks = 0, alone_marks = 0;
        DEPUTE_UNROLL
        for (int64_t bit = 0; bit < kMarked; bit += kWidth) {
          const int64_t k = first + bit, left = length - k * kPerWord;
          if (left <= 0) break;
          const Unsigned x = Unsigned(__builtin_expect(left >= kWidth * kPerWord, true)
                                          ? load(row + k)
                                          : load_bytes(row + k, left, Words(zeros)));
          Shorts alone, shared;
          if constexpr (Centred) {
            const Unsigned larger = max(x, zeros);
            const Shorts above = pair_products(Words(larger - zeros), ones);
            const Shorts below = pair_products(Words(larger - x), ones);
            alone = above | below;
            shared = plus_neighbour(above, lanes) | plus_neighbour(below, lanes);
            total = add_short_products(total, above - below, Shorts{} - 128);
            store(row + k, Words(x - zeros));
          } else {
            alone = pair_products(Words(x), ones), shared = plus_neighbour(alone, lanes);
          }
          shared_marks |= Marks{words_with(shared, kTooLarge)} << bit;
          alone_marks |= Marks{words_with(alone, kTooLarge)} << bit;
        }
        (&survey.marks[0])[first / kMarked] = {shared_marks, alone_marks};
      }
      if constexpr (Centred) survey.start = reduce<Word>(Words(total)), survey.zero = zero;
    }
  }

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void add_two_words(Ints (&sums)[Rows][Vectors], const Word* in, int64_t step,
                                          const Word* weights) {
    const Words ones = splat(kShortOnes);
    // With all the rows' words in registers instead, AVX2 would have none left for a sum.
    Words lines[Vectors][2];
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      lines[j][0] = load(weights + j * kWidth);
      lines[j][1] = load(weights + (Vectors + j) * kWidth);
    }
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Words x[2] = {broadcast(in + i * step), broadcast(in + i * step + 1)};
      DEPUTE_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        const Words(&u)[2] = Centred ? lines[j] : x, (&s)[2] = Centred ? x : lines[j];
        Words first, second;
        asm("vpmaddubsw %5, %3, %1\n vpmaddubsw %6, %4, %2\n vpaddw %2, %1, %1\n"
            "vpmaddwd %7, %1, %1\n vpaddd %1, %0, %0"
            : "+v"(sums[i][j]), "=&v"(first), "=&v"(second)
            : "v"(u[0]), "v"(u[1]), "v"(s[0]), "v"(s[1]), "vm"(ones));
      }
    }
  }

  static DEPUTE_INLINE Ints add_pairs(Ints sum, Words x, Words weights) {
    Words pairs;
    asm("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(pairs)
        : "v"(Centred ? weights : x), "v"(Centred ? x : weights), "vm"(splat(kShortOnes)));
    return sum;
  }

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void add_large_word(Ints (&sums)[Rows][Vectors], const Word* in,
                                           int64_t step, const Word* weights,
                                           const Survey& survey) {
    Widened x[Rows];
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      // Centring has wrapped any input that is over 127 from the zero.
      const Words zero = Centred ? broadcast(&survey.zero + i * step) : Words{};
      x[i] = Widened::of_unsigned(
          Words(Vector<uint8_t>(broadcast(in + i * step)) + Vector<uint8_t>(zero)));
      x[i].even -= Shorts(zero & kEvenBytes), x[i].odd -= Shorts(zero & kEvenBytes);
    }
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const Words line = load(weights + j * kWidth);
      const Widened w = Centred ? Widened::of_unsigned(line) : Widened::of_signed(line);
      DEPUTE_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][j] = add_products(sums[i][j], x[i], w);
    }
  }

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void multiply_tile(const Product& p, int64_t row, int64_t column,
                                          const Word* weights, const Ahead& ahead) {
    constexpr int kFirst = Rows > kMostRows ? (Rows + 1) / 2 : Rows;
    multiply_rows<kFirst, Vectors>(p, row, column, weights, ahead);
    if constexpr (Rows > kFirst) {
      multiply_rows<Rows - kFirst, Vectors>(p, row + kFirst, column, weights, {});
    }
  }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void multiply_rows(const Product& p, int64_t row, int64_t column,
                                                      const Word* weights, const Ahead& ahead) {
    multiply_strip<Rows, Vectors, true>(p, row, column, weights, ahead);
  }
  template <int Vectors>
  static DEPUTE_INLINE void multiply_small(const Product& p, int64_t row, int64_t column,
                                           const Word* weights) {
    multiply_strip<kSmallRows, Vectors, false>(p, row, column, weights, {});
  }

  template <int Rows, int Vectors, bool Fetches>
  static DEPUTE_INLINE void multiply_strip(const Product& p, int64_t row, int64_t column,
                                           const Word* weights, const Ahead& ahead) {
    constexpr int64_t kStep = Vectors * kWidth;
    const int64_t step = p.in_step, depth = p.depth;
    const Word* in = p.in + row * step;
    const Survey& survey = *reinterpret_cast<const Survey*>(in + round_up(depth, kLineWords));
    const Marks* marks = &survey.marks[0].shared;
    const int64_t marks_step = step / 2;
    Ints sums[Rows][Vectors];
    each_of(
        sums, 0,
        DEPUTE_OF(sum) { sum = Centred ? Ints(broadcast(&survey.start + i * step)) : Ints{}; });
    for (int64_t k = 0; k < depth;
         k += kMarked, in += kMarked, weights += kMarked * kStep, marks += 2) {
      const int64_t words = min(kMarked, depth - k);
      for (int64_t line = 0; Fetches && line < words; line += kLineWords) {
        fetch(ahead, (k + line) * sizeof(Word));
        fetch_rows<Rows>(in + line, step, k + line, depth);
      }
      const Marks all = ~Marks{0} >> (kMarked - words);
      // An odd last word has no neighbour.
      Marks shared = Marks(words % 2) << (words - 1), alone = 0;
      DEPUTE_UNROLL
      for (int i = 0; i < Rows; ++i) {
        shared |= marks[i * marks_step], alone |= marks[i * marks_step + 1];
      }
      // Taking the words by kind, and not in order, spares a branch that nothing predicts.
      const auto each_word = [&](Marks bits, const auto& add) __attribute__((always_inline)) {
        for (; bits; bits &= bits - 1) {
          const int64_t at = __builtin_ctzll(bits);
          add(in + at, weights + at * kStep);
        }
      };
#define DEPUTE_WORD [&](const Word* x, const Word* w) __attribute__((always_inline))
      each_word(
          ~shared & all & 0x5555555555555555, DEPUTE_WORD {
            if (Fetches) fetch_panel<2 * Vectors>(w);
            add_two_words(sums, x, step, w);
          });
      each_word(shared & ~alone & all, DEPUTE_WORD { add_line(sums, x, step, w, add_pairs); });
      each_word(alone, DEPUTE_WORD { add_large_word(sums, x, step, w, survey); });
#undef DEPUTE_WORD
    }
    IntegerKind::finish<false>(p, sums, nullptr, row, column);
  }
};

}  // namespace
}  // namespace depute::xnnpack
