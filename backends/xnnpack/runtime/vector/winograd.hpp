// The three transforms of Winograd's F(4x4, 3x3), which takes 36 products in place of 144.
//
// It evaluates at 0, ±a, ±b and infinity. These points lose a tenth of the accuracy that the usual
// 1 and 2 do. The divisors of the interpolation are applied last, where they cost nothing.
#pragma once

#include "products.hpp"

namespace depute::xnnpack {
namespace {

constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;
constexpr float kOverZero = 1 / (kAA * kBB);
constexpr float kOverA = 1 / (2 * kAA * (kAA - kBB)), kOverB = 1 / (2 * kBB * (kBB - kAA));

DEPUTE_INLINE void transform_pixels(const Floats (&d)[6], Floats (&to)[6]) {
  const Floats even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
  const Floats even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
  to[0] = (kAA * kBB) * d[0] + (d[4] - (kAA + kBB) * d[2]);
  to[1] = even_a + kA * odd_a, to[2] = even_a - kA * odd_a;
  to[3] = even_b + kB * odd_b, to[4] = even_b - kB * odd_b;
  to[5] = (kAA * kBB) * d[1] + (d[5] - (kAA + kBB) * d[3]);
}

DEPUTE_INLINE void transform_weights(const Floats (&g)[3], Floats (&to)[6]) {
  const Floats even_a = g[0] + kAA * g[2], even_b = g[0] + kBB * g[2];
  to[0] = g[0], to[5] = g[2];
  to[1] = even_a + kA * g[1], to[2] = even_a - kA * g[1];
  to[3] = even_b + kB * g[1], to[4] = even_b - kB * g[1];
}

DEPUTE_INLINE void transform_sums(const Floats (&m)[6], Floats (&to)[4]) {
  const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  to[0] = kOverZero * m[0] + (kOverA * even_a + kOverB * even_b);
  to[1] = (kOverA * kA) * odd_a + (kOverB * kB) * odd_b;
  to[2] = (kOverA * kAA) * even_a + (kOverB * kBB) * even_b;
  to[3] = (kOverA * kAA * kA) * odd_a + ((kOverB * kBB * kB) * odd_b + m[5]);
}

// Applies a transform down the columns of a square, and then along its rows.
template <int From, int To, class Read, class Write>
DEPUTE_INLINE void transform_square(void (&transform)(const Floats (&)[From], Floats (&)[To]),
                                    const Read& read, const Write& write) {
  Floats half[To][From], in[From], out[To];
  DEPUTE_UNROLL
  for (int x = 0; x < From; ++x) {
    DEPUTE_UNROLL
    for (int y = 0; y < From; ++y) in[y] = read(y, x);
    transform(in, out);
    DEPUTE_UNROLL
    for (int y = 0; y < To; ++y) half[y][x] = out[y];
  }
  DEPUTE_UNROLL
  for (int y = 0; y < To; ++y) {
    transform(half[y], out);
    DEPUTE_UNROLL
    for (int x = 0; x < To; ++x) write(y, x, out[x]);
  }
}
#define DEPUTE_AT(...) [&](int y, int x, ##__VA_ARGS__) __attribute__((always_inline))

// The first pixel of a tile of the result.
struct Corner {
  int64_t image, y, x;

  DEPUTE_INLINE Corner(const Windows& w, int64_t tile) {
    const int64_t high = (w.out[0] + kTileSide - 1) / kTileSide;
    const int64_t wide = (w.out[1] + kTileSide - 1) / kTileSide;
    image = tile / wide / high, y = tile / wide % high * kTileSide, x = tile % wide * kTileSide;
  }
};

DEPUTE_INLINE float* channel_of(const Planes& planes, int64_t tile, uint64_t c) {
  return planes.data + tile * planes.tile_step + c / kLineWords * planes.line_step + c % kLineWords;
}

// The rest of the last line of channels holds junk.
void tiles_to_planes(const Windows& windows, int64_t first, const Planes& given) {
  const Windows w = windows;
  const Planes planes = given;
  const int64_t line = w.in[1] * w.channels;
  for (int64_t tile = first; tile < first + planes.tiles; ++tile) {
    const Corner corner(w, tile);
    const int64_t top = corner.y - w.before[0], left = corner.x - w.before[1];
    const float* in = static_cast<const float*>(w.data) + (corner.image * w.in[0] + top) * line +
                      left * w.channels;
    const auto each_channel = [&](auto is_inside) __attribute__((always_inline)) {
      for (int64_t c = 0; c < w.channels; c += kWidth) {
        float* to = channel_of(planes, tile - first, c);
        transform_square(
            transform_pixels,
            DEPUTE_AT() {
              return is_inside(y, x) ? load(in + y * line + x * w.channels + c) : Floats{};
            },
            DEPUTE_AT(Floats v) { store(to + (y * 6 + x) * planes.plane_step, v); });
      }
    };
    if (top >= 0 && left >= 0 && top + 6 <= w.in[0] && left + 6 <= w.in[1]) {
      each_channel([](int, int) { return true; });
      continue;
    }
    each_channel([&](int y, int x) {
      return uint64_t(top + y) < uint64_t(w.in[0]) && uint64_t(left + x) < uint64_t(w.in[1]);
    });
  }
}

void weights_to_planes(const Weights& weights, float* planes, int64_t plane_step) {
  const Weights w = weights;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const Place place(column, w.columns, w.length);
    const float* from = static_cast<const float*>(w.data) + column * w.step;
    float* to = planes + place.offset;
    for (int64_t k = 0; k < w.length; k += kWidth) {
      Words taps[9][kWidth];
      _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < 9; ++tap) {
        Words square[kWidth];
        read_square<FloatKind>(from + tap * (w.step / 9) + k, w.step, w.columns - column,
                               w.length - k, square);
        DEPUTE_UNROLL
        for (int j = 0; j < kWidth; ++j) taps[tap][j] = square[j];
      }
      for (int64_t j = 0; j < min(kWidth, w.length - k); ++j, to += place.step) {
        transform_square(
            transform_weights, DEPUTE_AT() { return Floats(taps[y * 3 + x][j]); },
            DEPUTE_AT(Floats v) { store(to + (y * 6 + x) * plane_step, v); });
      }
    }
  }
}

bool planes_to_tiles(const Windows& w, int64_t first, const Planes& given, int64_t columns,
                     const Ending& ending, float* out, int64_t out_step) {
  const Planes planes = given;
  const Ending e = ending;
  const int64_t width = w.out[1];
  const Floats lowest = splat(e.low), highest = splat(e.high);
  // Stays 0 unless a result is NaN or infinite.
  Floats poison = {};
  for (int64_t tile = first; tile < first + planes.tiles; ++tile) {
    const Corner corner(w, tile);
    const int64_t high = w.out[0] - corner.y, wide = width - corner.x;
    const int64_t start = (corner.image * w.out[0] + corner.y) * width + corner.x;
    for (int64_t c = 0; c < columns; c += kWidth) {
      const int64_t lanes = columns - c;
      const Floats bias = e.bias ? load(e.bias + c) : Floats{};
      const float* sums = channel_of(planes, tile - first, c);
      Floats total = {};
      transform_square(
          transform_sums,
          DEPUTE_AT() { return load(sums + (y * 6 + x) * planes.plane_step, lanes); },
          DEPUTE_AT(Floats v) {
            if (y >= high || x >= wide) return;
            const int64_t pixel = start + y * width + x;
            total += v;
            v += bias;
            if (e.addend) v += load(e.addend + pixel * out_step + c, lanes);
            store(out + pixel * out_step + c, clamp(v, lowest, highest), lanes);
          });
      poison += total * 0;
    }
  }
  return reduce<float>(poison) == 0;
}
#undef DEPUTE_AT

}  // namespace
}  // namespace depute::xnnpack
