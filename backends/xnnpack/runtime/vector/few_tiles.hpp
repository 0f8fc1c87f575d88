// Winograd's products for so few tiles that storing the weights' planes would cost more than them.
//
// A vector of columns is done at a time, and its taps stay in the first cache. They are transformed
// down their columns there, and along their rows in registers, three planes at a time.
#pragma once

#include "tiles.hpp"
#include "winograd.hpp"

namespace depute::xnnpack {
namespace {

constexpr int kTapDepth = 2 * kLineWords, kGroupTiles = kRegisters / 4;
// Each product takes a load of its own, which costs narrow vectors the most.
constexpr int kFewTiles = kWidth == 16 ? 64 : kWidth;
template <class Kind>
using TapRow = Vector<typename Kind::Factor>[3][kTapDepth];

// One row of planes, for up to kTapDepth words of channels.
template <class Kind>
struct PlaneRow {
  const TapRow<Kind>& taps;
  const Word* in;
  Word* sums;
  int64_t lines;
  bool adds;
  // The `in` of the row that comes next.
  const Word* next;
  // If not null, taps of the next columns to fetch: two lines for each word of channels.
  const Word* ahead;
};

// The planes at 0 or infinity, at a point and at its negative.
template <class Kind, int Tiles, bool Second>
DEPUTE_INLINE void multiply_half(const PlaneRow<Kind>& r) {
  using Factors = Vector<typename Kind::Factor>;
  using Totals = Vector<typename Kind::Total>;
  constexpr int kPlane = Tiles * kLineWords, kHalf = 3 * kPlane, kNextLine = kPlanes * kPlane;
  constexpr int kEdge = Second ? 2 : 0, kPlus = Second ? 0 : 1;
  constexpr typename Kind::Factor kPoint = Second ? Kind::kB : Kind::kA;
  const Word* in = r.in + Second * kHalf;
  const Word* ahead = r.ahead ? r.ahead + Second * r.lines * 16 * kLineWords : nullptr;
  Word* const out = r.sums + Second * kHalf;
  const Factors* taps = r.taps[0];
  typename Kind::Sum sums[3][Tiles] = {};
  for (int64_t left = r.lines; left > 0; --left, in += kNextLine - kLineWords) {
    const Word* next = left > 1 ? in + kNextLine : Second ? r.next : r.in + kHalf;
    _Pragma("GCC unroll 1") for (int quarter = 0; quarter < 4; ++quarter) {
      DEPUTE_UNROLL
      for (int k = 0; k < 4; ++k, ++taps, ++in) {
        const Factors g[3] = {taps[0], taps[kTapDepth], taps[2 * kTapDepth]};
        const Factors even = g[0] + kPoint * kPoint * g[2];
        Factors weights[3];
        weights[kEdge] = g[kEdge];
        weights[kPlus] = even + kPoint * g[1], weights[kPlus + 1] = even - kPoint * g[1];
        each_of(
            sums, 0, DEPUTE_OF(sum) {
              sum = Kind::accumulate(sum, broadcast(in + i * kPlane + j / kWidth * kLineWords),
                                     Words(weights[i]));
            });
        DEPUTE_UNROLL
        for (int line = k; line < (3 * Tiles + 3) / 4; line += 4, next += kLineWords) {
          __builtin_prefetch(next);
        }
      }
      if (!ahead) continue;
      DEPUTE_UNROLL
      for (int i = 0; i < 4; ++i, ahead += kLineWords) __builtin_prefetch(ahead, 0, 2);
    }
  }
  const auto place = [&](int64_t i, int64_t j) {
    return out + i * kPlane + j / kWidth * kLineWords;
  };
  if (r.adds) {
    each_of(
        sums, 0,
        DEPUTE_OF(sum) { sum = typename Kind::Sum(Totals(sum) + Totals(load(place(i, j)))); });
  }
  each_of(sums, 0, DEPUTE_OF(sum) { store(place(i, j), Words(sum)); });
}

template <class Kind, int Tiles = kGroupTiles>
__attribute__((noinline)) void multiply_plane_row(const PlaneRow<Kind>& row, int64_t tiles) {
  if constexpr (Tiles > 1) {
    if (tiles < Tiles) return multiply_plane_row<Kind, Tiles - 1>(row, tiles);
  }
  multiply_half<Kind, Tiles, false>(row);
  multiply_half<Kind, Tiles, true>(row);
}

template <class Kind>
void multiply_few_tiles(const Planes* groups, int64_t count, const Weights& weights) {
  const Weights w = weights;
  const int64_t words = w.length / Kind::kPerWord;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const auto* from = static_cast<const typename Kind::Item*>(w.data) + column * w.step;
    for (int64_t k = 0; k < words; k += kTapDepth) {
      const int64_t depth = min<int64_t>(kTapDepth, words - k);
      TapRow<Kind> taps[3], mixed;
      _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < 9; ++tap) {
        for (int64_t at = 0; at < depth; at += Transforms<Kind>::kSquareDepth) {
          const int64_t item = (k + at) * Kind::kPerWord;
          Kind::read_taps(from + tap * w.length + item, w.step, w.columns - column, w.length - item,
                          taps[tap / 3][tap % 3] + at);
        }
      }
      const auto* next_taps =
          reinterpret_cast<const Word*>(from + kWidth * (w.step + 9 * k * Kind::kPerWord));
      constexpr int kTapWords = 9 * kWidth * Kind::kPerWord * sizeof(*from) / sizeof(Word);
      for (int64_t y = 0; y < 6; ++y) {
        const bool is_edge = y == 0 || y == 5;
        const typename Kind::Factor point = (y < 3 ? Kind::kA : Kind::kB) * (y % 2 ? 1 : -1);
        for (int x = 0; x < 3 && !is_edge; ++x) {
          _Pragma("GCC unroll 4") for (int64_t j = 0; j < depth; ++j) {
            mixed[x][j] = taps[0][x][j] + point * (taps[1][x][j] + point * taps[2][x][j]);
          }
        }
        const auto row_of = [&](int64_t group, int64_t y, int64_t k) {
          return word_of(groups[group], 0, k) + 6 * y * groups[group].plane_step;
        };
        for (int64_t g = 0; g < count; ++g) {
          const Word* next = g + 1 < count ? row_of(g + 1, y, k)
                             : y < 5       ? row_of(0, y + 1, k)
                                           : row_of(0, 0, k + depth);
          const Word* ahead = g == 0 && 32 * y < kTapWords ? next_taps + 32 * y * depth : nullptr;
          multiply_plane_row<Kind>(
              {is_edge ? taps[y / 2] : mixed, row_of(g, y, k), row_of(g, y, words) + column,
               depth / kLineWords, k > 0, next, ahead},
              groups[g].tiles);
        }
      }
    }
  }
}

}  // namespace
}  // namespace depute::xnnpack
