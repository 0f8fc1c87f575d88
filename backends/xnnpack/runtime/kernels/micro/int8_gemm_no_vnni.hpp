// An exact int8 GEMM for x86 without VNNI, which does most of its additions in int16.
//
// Four int8 along K form one 32-bit packed group. Two groups cost five instructions if their
// products are first added in int16 (vpmaddubsw, vpaddw), and eight if all bytes are widened. The
// int16 sum cannot overflow, whatever the weights, if its four activations are small, as most are.
// So each row of A is scanned once, and the groups that need a slower path are marked.
//
// vpmaddubsw multiplies uint8 by int8. Non-negative activations are the unsigned operand. For other
// activations the kernel is `Centred`: it subtracts their zero point, and adds 128 to the weights.
#pragma once

#include "int8_gemm.hpp"

namespace depute::xnnpack {
namespace {

// Returns a mask with one bit for each 32-bit lane in which any of `bits` is set.
DEPUTE_INLINE Group32 groups_with(Shorts x, Group32 bits) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(x), __m512i(splat(bits)));
#else
  return _mm256_movemask_ps(__m256((Groups(x) & bits) == 0)) ^ 0xff;
#endif
}

template <size_t... I>
DEPUTE_INLINE Shorts plus_neighbour(Shorts x, std::index_sequence<I...>) {
  return x + Shorts(__builtin_shufflevector(Groups(x), Groups(x), (I ^ 1)...));
}

template <bool Centred>
struct Int8NoVnni {
  using Element = int8_t;
  using Sum = Ints;
  static constexpr int64_t kKR = 4;
  static constexpr bool kColumnSums = false;
  // A taller tile would need more registers, and would more often contain a marked group.
  static constexpr int kMaxRows = 3;
  // A sum of activations is too large for int16 products if it has any of these bits. If `Centred`,
  // weights reach 255, so the sum may be up to 127 on either side of the zero point. Otherwise the
  // weights are signed, and the sum may be up to 255.
  static constexpr Group32 kTooLarge = (Centred ? 0xff80 : 0xff00) * kShortOnes;

  using Marks = uint64_t;
  // The result of scanning a row of A, which is stored after the row's last cache line.
  struct RowScan {
    // Cancels the 128 that was added to the weights.
    Group32 initial_sum;
    // The zero point, repeated in each byte.
    Group32 zero;
    // One bit per group, for every 64 groups. `no_pair`: the group cannot share an int16 sum with
    // its neighbour. `too_large`: the group overflows int16 even alone.
    struct {
      Marks no_pair, too_large;
    } marks[1];
  };
  static constexpr int64_t kMarkBits = 4 * kCacheLine, kL1Rows = kMaxRows;

  static DEPUTE_INLINE int64_t panel_rows(int64_t k_size) { return k_size; }
  static DEPUTE_INLINE Groups load_weights(const int8_t* from, int64_t count) {
    return load_bytes(from, count) ^ (Centred ? 0x80 * kByteOnes : 0);
  }

  static void scan_rows(Group32* row, int64_t count, int64_t stride, int64_t length,
                        const Requantization& given) {
    using Unsigned = Vector<uint8_t>;
    const int64_t k_size = (length + kKR - 1) / kKR;
    const Groups ones = splat(kByteOnes);
    const auto lanes = std::make_index_sequence<kWidth>();
    for (int64_t i = 0; i < count; ++i, row += stride) {
      const Group32 zero =
          kByteOnes *
          (given.rows
               ? reinterpret_cast<const RowQuantization*>(given.rows + i * stride)->zero_point
               : given.in_zero);
      const Unsigned zeros = Unsigned(splat(zero));
      RowScan& scan = *reinterpret_cast<RowScan*>(row + round_up(k_size, kCacheLine));
      Ints total = {};
      for (int64_t first = 0; first < k_size; first += kMarkBits) {
        Marks no_pair_marks = 0, too_large_marks = 0;
        DEPUTE_UNROLL
        for (int64_t bit = 0; bit < kMarkBits; bit += kWidth) {
          const int64_t k = first + bit, left = length - k * kKR;
          if (left <= 0) break;
          const Unsigned x = Unsigned(__builtin_expect(left >= kWidth * kKR, true)
                                          ? load(row + k)
                                          : load_bytes(row + k, left, Groups(zeros)));
          Shorts single, paired;
          if constexpr (Centred) {
            const Unsigned larger = max(x, zeros);
            const Shorts above = pair_products(Groups(larger - zeros), ones);
            const Shorts below = pair_products(Groups(larger - x), ones);
            single = above | below;
            paired = plus_neighbour(above, lanes) | plus_neighbour(below, lanes);
            total = add_short_products(total, above - below, Shorts{} - 128);
            store(row + k, Groups(x - zeros));
          } else {
            single = pair_products(Groups(x), ones), paired = plus_neighbour(single, lanes);
          }
          no_pair_marks |= Marks{groups_with(paired, kTooLarge)} << bit;
          too_large_marks |= Marks{groups_with(single, kTooLarge)} << bit;
        }
        (&scan.marks[0])[first / kMarkBits] = {no_pair_marks, too_large_marks};
      }
      if constexpr (Centred) scan.initial_sum = reduce<Group32>(Groups(total)), scan.zero = zero;
    }
  }

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void add_two_groups(Ints (&sums)[Rows][Vectors], const Group32* in,
                                           int64_t stride, const Group32* weights) {
    const Groups ones = splat(kShortOnes);
    // The weights stay in registers. Keeping A there instead would leave AVX2 too few for the sums.
    Groups b[Vectors][2];
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      b[j][0] = load(weights + j * kWidth);
      b[j][1] = load(weights + (Vectors + j) * kWidth);
    }
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Groups x[2] = {broadcast(in + i * stride), broadcast(in + i * stride + 1)};
      DEPUTE_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        const Groups(&u)[2] = Centred ? b[j] : x, (&s)[2] = Centred ? x : b[j];
        Groups first, second;
        asm("vpmaddubsw %5, %3, %1\n vpmaddubsw %6, %4, %2\n vpaddw %2, %1, %1\n"
            "vpmaddwd %7, %1, %1\n vpaddd %1, %0, %0"
            : "+v"(sums[i][j]), "=&v"(first), "=&v"(second)
            : "v"(u[0]), "v"(u[1]), "v"(s[0]), "v"(s[1]), "vm"(ones));
      }
    }
  }

  static DEPUTE_INLINE Ints add_pairs(Ints sum, Groups x, Groups weights) {
    Groups pairs;
    asm("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(pairs)
        : "v"(Centred ? weights : x), "v"(Centred ? x : weights), "vm"(splat(kShortOnes)));
    return sum;
  }

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void add_large_group(Ints (&sums)[Rows][Vectors], const Group32* in,
                                            int64_t stride, const Group32* weights,
                                            const RowScan& scan) {
    Widened x[Rows];
    DEPUTE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      // Undo the centring, which wrapped any activation more than 127 from the zero point.
      const Groups zero = Centred ? broadcast(&scan.zero + i * stride) : Groups{};
      x[i] = Widened::of_unsigned(
          Groups(Vector<uint8_t>(broadcast(in + i * stride)) + Vector<uint8_t>(zero)));
      x[i].even -= Shorts(zero & kEvenBytes), x[i].odd -= Shorts(zero & kEvenBytes);
    }
    DEPUTE_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const Groups line = load(weights + j * kWidth);
      const Widened w = Centred ? Widened::of_unsigned(line) : Widened::of_signed(line);
      DEPUTE_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][j] = add_products(sums[i][j], x[i], w);
    }
  }

  template <int Rows, int Vectors>
  static DEPUTE_INLINE void multiply_tile(const Gemm& p, int64_t row, int64_t column,
                                          const Group32* weights, const PrefetchRange& prefetch) {
    constexpr int kFirst = Rows > kMaxRows ? (Rows + 1) / 2 : Rows;
    multiply_rows<kFirst, Vectors>(p, row, column, weights, prefetch);
    if constexpr (Rows > kFirst) {
      multiply_rows<Rows - kFirst, Vectors>(p, row + kFirst, column, weights, {});
    }
  }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void multiply_rows(const Gemm& p, int64_t row, int64_t column,
                                                      const Group32* weights,
                                                      const PrefetchRange& prefetch) {
    multiply_strip<Rows, Vectors, true>(p, row, column, weights, prefetch);
  }
  template <int Vectors>
  static DEPUTE_INLINE void multiply_tile_in_l1(const Gemm& p, int64_t row, int64_t column,
                                                const Group32* weights) {
    multiply_strip<kL1Rows, Vectors, false>(p, row, column, weights, {});
  }

  template <int Rows, int Vectors, bool Prefetches>
  static DEPUTE_INLINE void multiply_strip(const Gemm& p, int64_t row, int64_t column,
                                           const Group32* weights, const PrefetchRange& prefetch) {
    constexpr int64_t kStride = Vectors * kWidth;
    const int64_t stride = p.in_stride, k_size = p.k_size;
    const Group32* in = p.in + row * stride;
    const RowScan& scan = *reinterpret_cast<const RowScan*>(in + round_up(k_size, kCacheLine));
    const Marks* marks = &scan.marks[0].no_pair;
    const int64_t marks_stride = stride / 2;
    Ints sums[Rows][Vectors];
    each_in_tile(
        sums, DEPUTE_ON(sum) {
          sum = Centred ? Ints(broadcast(&scan.initial_sum + i * stride)) : Ints{};
        });
    for (int64_t k = 0; k < k_size;
         k += kMarkBits, in += kMarkBits, weights += kMarkBits * kStride, marks += 2) {
      const int64_t groups = min(kMarkBits, k_size - k);
      for (int64_t line = 0; Prefetches && line < groups; line += kCacheLine) {
        prefetch_range(prefetch, (k + line) * sizeof(Group32));
        prefetch_rows<Rows>(in + line, stride, k + line, k_size);
      }
      const Marks all = ~Marks{0} >> (kMarkBits - groups);
      // If the number of groups is odd, the last group has no neighbour.
      Marks no_pair = Marks(groups % 2) << (groups - 1), too_large = 0;
      DEPUTE_UNROLL
      for (int i = 0; i < Rows; ++i) {
        no_pair |= marks[i * marks_stride], too_large |= marks[i * marks_stride + 1];
      }
      // One loop for each of the three paths avoids an unpredictable branch per group.
      const auto each_group = [&](Marks bits, const auto& add) __attribute__((always_inline)) {
        for (; bits; bits &= bits - 1) {
          const int64_t at = __builtin_ctzll(bits);
          add(in + at, weights + at * kStride);
        }
      };
#define DEPUTE_GROUP [&](const Group32* x, const Group32* w) __attribute__((always_inline))
      each_group(
          ~no_pair & all & 0x5555555555555555, DEPUTE_GROUP {
            if (Prefetches) prefetch_panel<2 * Vectors>(w);
            add_two_groups(sums, x, stride, w);
          });
      each_group(
          no_pair & ~too_large & all, DEPUTE_GROUP { update_tile(sums, x, stride, w, add_pairs); });
      each_group(too_large, DEPUTE_GROUP { add_large_group(sums, x, stride, w, scan); });
#undef DEPUTE_GROUP
    }
    Int8Traits::apply_epilogue<false>(p, sums, nullptr, row, column);
  }
};

}  // namespace
}  // namespace depute::xnnpack
