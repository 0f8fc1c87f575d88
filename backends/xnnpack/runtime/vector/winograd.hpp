// The three transforms of Winograd's F(4x4, 3x3), which takes 36 products in place of 144.
//
// It evaluates at 0, ±a, ±b and infinity. The divisors of the interpolation are applied last, where
// they cost nothing. A Kind gives the points, and takes the results `kScale` times too large along
// each side.
#pragma once

#include "products.hpp"

namespace depute::xnnpack {
namespace {

struct FloatPlanes : FloatKind {
  using Products = FloatKind;
  using Factor = float;
  using Total = float;
  // These points lose a tenth of the accuracy that the usual 1 and 2 do.
  static constexpr Factor kA = 0.625f, kB = 1.5f, kScale = 1;

  static DEPUTE_INLINE Floats load_pixels(const float* from, int32_t) { return load(from); }
  // A square of one tap's weights, as a vector of columns for each word.
  static DEPUTE_INLINE void read_taps(const float* from, int64_t step, int64_t columns,
                                      int64_t items, Floats* to) {
    Words square[kWidth];
    read_square<FloatKind>(from, step, columns, items, square);
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j) to[j] = Floats(square[j]);
  }

  // Ends a vector of columns, a pixel at a time.
  struct Results {
    DEPUTE_INLINE Results(const Product& p, int64_t column)
        : p(p), column(column), bias(p.ending.bias ? load(p.ending.bias + column) : Floats{}) {}

    DEPUTE_INLINE void write(int64_t pixel, Floats v) {
      const int64_t at = pixel * p.out_step + column, lanes = p.columns - column;
      total += v;
      v += bias;
      if (p.ending.addend) v += load(p.ending.addend + at, lanes);
      store(static_cast<float*>(p.out) + at, clamp(v, splat(p.ending.low), splat(p.ending.high)),
            lanes);
    }
    // 0, unless a result was NaN or infinite.
    DEPUTE_INLINE Floats poison() const { return total * 0; }

    const Product& p;
    const int64_t column;
    const Floats bias;
    Floats total = {};
  };
};

template <class Kind>
struct Transforms {
  using Factor = typename Kind::Factor;
  using Total = typename Kind::Total;
  using Factors = Vector<Factor>;
  using Totals = Vector<Total>;
  static constexpr Factor kA = Kind::kA, kB = Kind::kB, kAA = kA * kA, kBB = kB * kB;
  static constexpr Total kOverZero = Kind::kScale / (kAA * kBB), kOverInfinity = Kind::kScale;
  static constexpr Total kOverA = Kind::kScale / (2 * kAA * (kAA - kBB));
  static constexpr Total kOverB = Kind::kScale / (2 * kBB * (kBB - kAA));
  // The words of a column in one square of taps.
  static constexpr int64_t kSquareDepth = kLanes<typename Kind::Item> / Kind::kPerWord;

  static DEPUTE_INLINE void of_pixels(const Factors (&d)[6], Factors (&to)[6]) {
    const Factors even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
    const Factors even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
    to[0] = (kAA * kBB) * d[0] + (d[4] - (kAA + kBB) * d[2]);
    to[1] = even_a + kA * odd_a, to[2] = even_a - kA * odd_a;
    to[3] = even_b + kB * odd_b, to[4] = even_b - kB * odd_b;
    to[5] = (kAA * kBB) * d[1] + (d[5] - (kAA + kBB) * d[3]);
  }

  static DEPUTE_INLINE void of_weights(const Factors (&g)[3], Factors (&to)[6]) {
    const Factors even_a = g[0] + kAA * g[2], even_b = g[0] + kBB * g[2];
    to[0] = g[0], to[5] = g[2];
    to[1] = even_a + kA * g[1], to[2] = even_a - kA * g[1];
    to[3] = even_b + kB * g[1], to[4] = even_b - kB * g[1];
  }

  static DEPUTE_INLINE void of_sums(const Totals (&m)[6], Totals (&to)[4]) {
    const Totals even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Totals even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = kOverZero * m[0] + (kOverA * even_a + kOverB * even_b);
    to[1] = (kOverA * kA) * odd_a + (kOverB * kB) * odd_b;
    to[2] = (kOverA * kAA) * even_a + (kOverB * kBB) * even_b;
    to[3] = (kOverA * kAA * kA) * odd_a + ((kOverB * kBB * kB) * odd_b + kOverInfinity * m[5]);
  }
};

// Applies a transform down the columns of a square, and then along its rows.
template <class V, int From, int To, class Read, class Write>
DEPUTE_INLINE void transform_square(void (&transform)(const V (&)[From], V (&)[To]),
                                    const Read& read, const Write& write) {
  V half[To][From], in[From], out[To];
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

  DEPUTE_INLINE void advance(const Windows& w) {
    if ((x += kTileSide) < w.out[1]) return;
    x = 0;
    if ((y += kTileSide) >= w.out[0]) y = 0, ++image;
  }
};

DEPUTE_INLINE Word* word_of(const Planes& planes, int64_t tile, uint64_t k) {
  return planes.data + tile * planes.tile_step + k / kLineWords * planes.line_step + k % kLineWords;
}

// The rest of the last line of channels holds junk.
template <class Kind>
void tiles_to_planes(const Windows& windows, int64_t first, int32_t zero, const Planes& given) {
  using Factors = typename Transforms<Kind>::Factors;
  const Windows w = windows;
  const Planes planes = given;
  const int64_t line = w.in[1] * w.channels;
  Corner corner(w, first);
  for (int64_t tile = 0; tile < planes.tiles; ++tile, corner.advance(w)) {
    const int64_t top = corner.y - w.before[0], left = corner.x - w.before[1];
    const auto* in = static_cast<const typename Kind::Item*>(w.data) +
                     (corner.image * w.in[0] + top) * line + left * w.channels;
    const auto each_channel = [&](auto is_inside) __attribute__((always_inline)) {
      for (int64_t c = 0; c < w.channels; c += kWidth * Kind::kPerWord) {
        Word* to = word_of(planes, tile, c / Kind::kPerWord);
        transform_square(
            Transforms<Kind>::of_pixels,
            DEPUTE_AT() {
              return is_inside(y, x) ? Kind::load_pixels(in + y * line + x * w.channels + c, zero)
                                     : Factors{};
            },
            DEPUTE_AT(Factors v) { store(to + (y * 6 + x) * planes.plane_step, Words(v)); });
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

template <class Kind>
void weights_to_planes(const Weights& weights, Word* planes, int64_t plane_step) {
  using Factors = typename Transforms<Kind>::Factors;
  constexpr int64_t kSquareDepth = Transforms<Kind>::kSquareDepth;
  const Weights w = weights;
  const int64_t depth = (w.length + Kind::kPerWord - 1) / Kind::kPerWord;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const Place place(column, w.columns, depth);
    const auto* from = static_cast<const typename Kind::Item*>(w.data) + column * w.step;
    Word* to = planes + place.offset;
    for (int64_t k = 0; k < depth; k += kSquareDepth) {
      const int64_t at = k * Kind::kPerWord;
      Factors taps[9][kSquareDepth];
      _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < 9; ++tap) {
        Kind::read_taps(from + tap * (w.step / 9) + at, w.step, w.columns - column, w.length - at,
                        taps[tap]);
      }
      for (int64_t j = 0; j < min(kSquareDepth, depth - k); ++j, to += place.step) {
        transform_square(
            Transforms<Kind>::of_weights, DEPUTE_AT() { return taps[y * 3 + x][j]; },
            DEPUTE_AT(Factors v) { store(to + (y * 6 + x) * plane_step, Words(v)); });
      }
    }
  }
}

template <class Kind>
bool planes_to_tiles(const Windows& windows, int64_t first, const Planes& given,
                     const Product& ending) {
  using Totals = typename Transforms<Kind>::Totals;
  const Windows w = windows;
  const Planes planes = given;
  const Product p = ending;
  Floats poison = {};
  Corner corner(w, first);
  for (int64_t tile = 0; tile < planes.tiles; ++tile, corner.advance(w)) {
    const int64_t high = w.out[0] - corner.y, wide = w.out[1] - corner.x;
    const int64_t start = (corner.image * w.out[0] + corner.y) * w.out[1] + corner.x;
    for (int64_t c = 0; c < p.columns; c += kWidth) {
      const Word* sums = word_of(planes, tile, c);
      typename Kind::Results results(p, c);
      transform_square(
          Transforms<Kind>::of_sums,
          DEPUTE_AT() {
            return Totals(load(sums + (y * 6 + x) * planes.plane_step, p.columns - c));
          },
          DEPUTE_AT(Totals v) {
            if (y < high && x < wide) results.write(start + y * w.out[1] + x, v);
          });
      poison += results.poison();
    }
  }
  return reduce<float>(poison) == 0;
}
#undef DEPUTE_AT

// Reduces each of `Count` vectors to its largest lane, and returns those as the lanes of one.
template <size_t Count = kWidth>
DEPUTE_INLINE Floats largest_of_each(Floats (&v)[kWidth]) {
  DEPUTE_UNROLL
  for (size_t i = 0; i < Count / 2; ++i) {
    exchange<Count / 2>(v[i], v[i + Count / 2], std::make_index_sequence<kWidth>());
    v[i] = max(v[i], v[i + Count / 2]);
  }
  if constexpr (Count > 2) return largest_of_each<Count / 2>(v);
  return v[0];
}

[[maybe_unused]] MagnitudeRange pixel_magnitudes(const float* in, int64_t pixels, int64_t channels,
                                                 float* to) {
  Floats smallest = splat(kInfinity<float>), largest = {};
  each_vector<float>(
      pixels, DEPUTE_EACH(first, count) {
        Floats each[kWidth];
        DEPUTE_UNROLL
        for (int64_t i = 0; i < kWidth; ++i) {
          // Spare lanes repeat the last pixel.
          const float* pixel = in + (first + min(i, count - 1)) * channels;
          const auto absolute = [&](int64_t c) {
            return Floats(Ints(load(pixel + c)) & INT32_MAX);
          };
          // Winograd's method needs at least a vector of channels, so the last one can overlap.
          each[i] = max(absolute(channels - kWidth), Floats{});
          for (int64_t c = 0; c < channels - kWidth; c += kWidth)
            each[i] = max(absolute(c), each[i]);
        }
        const Floats magnitudes = largest_of_each(each);
        store(to + first, magnitudes, count);
        smallest = min(smallest, magnitudes), largest = max(largest, magnitudes);
      });
  return {-reduce<float, true>(-smallest), reduce<float, true>(largest)};
}

}  // namespace
}  // namespace depute::xnnpack
