// Computes the 36 GEMMs of a Winograd convolution that has so few tiles that storing the
// transformed weights would cost more than the multiplications. There is one GEMM, called a plane,
// for each of the 6x6 positions in a transformed tile.
//
// The 3x3 weights of one vector of output channels are loaded into L1 and transformed vertically
// there. They are transformed horizontally in registers as they are used, three planes at a time.
#pragma once

#include "gemm.hpp"
#include "winograd.hpp"

namespace depute::xnnpack {
namespace {

constexpr int kKC = 2 * kCacheLine, kBatchTiles = kRegisters / 4;
// Up to this many tiles, this kernel is faster than a GEMM on packed weights. The limit is lower
// with narrow vectors, where the kernel's broadcasts cost relatively more.
constexpr int kFewTiles = kWidth == 16 ? 64 : kWidth;
template <class Traits>
using TapRow = Vector<typename Traits::Factor>[3][kKC];

// The operands for one row of six planes, over up to kKC 32-bit packed groups of input channels.
template <class Traits>
struct PlaneRow {
  const TapRow<Traits>& taps;
  const Group32* in;
  Group32* sums;
  int64_t lines;
  bool accumulates;
  // The `in` of the next PlaneRow, to prefetch.
  const Group32* next;
  // If not null, the next output channels' weights, to prefetch at two cache lines per group.
  const Group32* upcoming;
};

// Computes three of the row's six planes: those for the interpolation points 0 and ±a or, if
// `Second`, those for ±b and infinity.
template <class Traits, int Tiles, bool Second>
DEPUTE_INLINE void multiply_half(const PlaneRow<Traits>& r) {
  using Factors = Vector<typename Traits::Factor>;
  using Totals = Vector<typename Traits::Total>;
  constexpr int kPlane = Tiles * kCacheLine, kHalf = 3 * kPlane, kNextLine = kPlanes * kPlane;
  constexpr int kEdge = Second ? 2 : 0, kPlus = Second ? 0 : 1;
  constexpr typename Traits::Factor kPoint = Second ? Traits::kB : Traits::kA;
  const Group32* in = r.in + Second * kHalf;
  const Group32* upcoming = r.upcoming ? r.upcoming + Second * r.lines * 16 * kCacheLine : nullptr;
  Group32* const out = r.sums + Second * kHalf;
  const Factors* taps = r.taps[0];
  typename Traits::Sum sums[3][Tiles] = {};
  for (int64_t left = r.lines; left > 0; --left, in += kNextLine - kCacheLine) {
    const Group32* next = left > 1 ? in + kNextLine : Second ? r.next : r.in + kHalf;
    _Pragma("GCC unroll 1") for (int quarter = 0; quarter < 4; ++quarter) {
      DEPUTE_UNROLL
      for (int k = 0; k < 4; ++k, ++taps, ++in) {
        const Factors g[3] = {taps[0], taps[kKC], taps[2 * kKC]};
        const Factors even = g[0] + kPoint * kPoint * g[2];
        Factors weights[3];
        weights[kEdge] = g[kEdge];
        weights[kPlus] = even + kPoint * g[1], weights[kPlus + 1] = even - kPoint * g[1];
        each_in_tile(
            sums, DEPUTE_ON(sum) {
              sum = Traits::accumulate(sum, broadcast(in + i * kPlane + j / kWidth * kCacheLine),
                                       Groups(weights[i]));
            });
        DEPUTE_UNROLL
        for (int line = k; line < (3 * Tiles + 3) / 4; line += 4, next += kCacheLine) {
          __builtin_prefetch(next);
        }
      }
      if (!upcoming) continue;
      DEPUTE_UNROLL
      for (int i = 0; i < 4; ++i, upcoming += kCacheLine) __builtin_prefetch(upcoming, 0, 2);
    }
  }
  const auto place = [&](int64_t i, int64_t j) {
    return out + i * kPlane + j / kWidth * kCacheLine;
  };
  if (r.accumulates) {
    each_in_tile(
        sums,
        DEPUTE_ON(sum) { sum = typename Traits::Sum(Totals(sum) + Totals(load(place(i, j)))); });
  }
  each_in_tile(sums, DEPUTE_ON(sum) { store(place(i, j), Groups(sum)); });
}

template <class Traits, int Tiles = kBatchTiles>
__attribute__((noinline)) void multiply_plane_row(const PlaneRow<Traits>& row, int64_t tiles) {
  if constexpr (Tiles > 1) {
    if (tiles < Tiles) return multiply_plane_row<Traits, Tiles - 1>(row, tiles);
  }
  multiply_half<Traits, Tiles, false>(row);
  multiply_half<Traits, Tiles, true>(row);
}

template <class Traits>
void multiply_few_tiles(const Planes* batches, int64_t count, const Weights& weights) {
  const Weights w = weights;
  const int64_t groups = w.length / Traits::kKR;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const auto* from = static_cast<const typename Traits::Element*>(w.data) + column * w.stride;
    for (int64_t k = 0; k < groups; k += kKC) {
      const int64_t kc = min<int64_t>(kKC, groups - k);
      TapRow<Traits> taps[3], vertical;
      _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < 9; ++tap) {
        for (int64_t at = 0; at < kc; at += Transforms<Traits>::kTapGroups) {
          const int64_t element = (k + at) * Traits::kKR;
          Traits::read_taps(from + tap * w.length + element, w.stride, w.columns - column,
                            w.length - element, taps[tap / 3][tap % 3] + at);
        }
      }
      const auto* next_taps =
          reinterpret_cast<const Group32*>(from + kWidth * (w.stride + 9 * k * Traits::kKR));
      constexpr int kTapsSize = 9 * kWidth * Traits::kKR * sizeof(*from) / sizeof(Group32);
      for (int64_t y = 0; y < 6; ++y) {
        const bool is_edge = y == 0 || y == 5;
        const typename Traits::Factor point = (y < 3 ? Traits::kA : Traits::kB) * (y % 2 ? 1 : -1);
        for (int x = 0; x < 3 && !is_edge; ++x) {
          _Pragma("GCC unroll 4") for (int64_t j = 0; j < kc; ++j) {
            vertical[x][j] = taps[0][x][j] + point * (taps[1][x][j] + point * taps[2][x][j]);
          }
        }
        const auto row_of = [&](int64_t batch, int64_t y, int64_t k) {
          return plane_address(batches[batch], 0, k) + 6 * y * batches[batch].plane_stride;
        };
        for (int64_t g = 0; g < count; ++g) {
          const Group32* next = g + 1 < count ? row_of(g + 1, y, k)
                                : y < 5       ? row_of(0, y + 1, k)
                                              : row_of(0, 0, k + kc);
          const Group32* upcoming =
              g == 0 && 32 * y < kTapsSize ? next_taps + 32 * y * kc : nullptr;
          multiply_plane_row<Traits>(
              {is_edge ? taps[y / 2] : vertical, row_of(g, y, k), row_of(g, y, groups) + column,
               kc / kCacheLine, k > 0, next, upcoming},
              batches[g].tiles);
        }
      }
    }
  }
}

}  // namespace
}  // namespace depute::xnnpack
