// The input, weight and output transforms of Winograd's F(4x4, 3x3) convolution, which computes a
// 4x4 output tile from a 6x6 input tile with 36 multiplications instead of 144.
//
// Vectors run along the channels. Each of the 36 positions of a transformed tile goes to its own
// matrix, called a plane. The interpolation points are 0, ±a, ±b and infinity, and all divisions
// are folded into the output transform. The traits give a and b, and a factor `kScale` by which
// each 1-D output transform is multiplied so that its coefficients can be integers.
#pragma once

#include "packing.hpp"

namespace depute::xnnpack {
namespace {

struct F32Winograd : F32Traits {
  using GemmTraits = F32Traits;
  using Factor = float;
  using Total = float;
  // These points give a tenth of the rounding error of the usual points, 1 and 2.
  static constexpr Factor kA = 0.625f, kB = 1.5f, kScale = 1;

  static DEPUTE_INLINE Floats load_pixels(const float* from, int32_t) { return load(from); }
  // Loads the weights of one tap (a position in the 3x3 filter) for kWidth output channels. Each
  // vector in `to` holds those weights for one input channel.
  static DEPUTE_INLINE void read_taps(const float* from, int64_t stride, int64_t columns,
                                      int64_t elements, Floats* to) {
    Groups square[kWidth];
    load_transposed<F32Traits>(from, stride, columns, elements, square);
    DEPUTE_UNROLL
    for (int j = 0; j < kWidth; ++j) to[j] = Floats(square[j]);
  }

  struct OutputWriter {
    DEPUTE_INLINE OutputWriter(const Gemm& p, int64_t column)
        : p(p), column(column), bias(p.epilogue.bias ? load(p.epilogue.bias + column) : Floats{}) {}

    DEPUTE_INLINE void write(int64_t pixel, Floats v) {
      const int64_t at = pixel * p.out_stride + column, lanes = p.columns - column;
      total += v;
      v += bias;
      if (p.epilogue.residual) v += load(p.epilogue.residual + at, lanes);
      store(static_cast<float*>(p.out) + at,
            clamp(v, splat(p.epilogue.low), splat(p.epilogue.high)), lanes);
    }
    // Returns NaN if any result was NaN or infinite, and otherwise 0.
    DEPUTE_INLINE Floats nan_flag() const { return total * 0; }

    const Gemm& p;
    const int64_t column;
    const Floats bias;
    Floats total = {};
  };
};

// The three 1-D transforms: B^T d, G g and A^T m in the usual notation.
template <class Traits>
struct Transforms {
  using Factor = typename Traits::Factor;
  using Total = typename Traits::Total;
  using Factors = Vector<Factor>;
  using Totals = Vector<Total>;
  static constexpr Factor kA = Traits::kA, kB = Traits::kB, kAA = kA * kA, kBB = kB * kB;
  static constexpr Total kOverZero = Traits::kScale / (kAA * kBB), kOverInfinity = Traits::kScale;
  static constexpr Total kOverA = Traits::kScale / (2 * kAA * (kAA - kBB));
  static constexpr Total kOverB = Traits::kScale / (2 * kBB * (kBB - kAA));
  // Input channels are packed kKR to a 32-bit group. One call of `read_taps` loads this many
  // groups.
  static constexpr int64_t kTapGroups = kLanes<typename Traits::Element> / Traits::kKR;

  static DEPUTE_INLINE void input(const Factors (&d)[6], Factors (&to)[6]) {
    const Factors even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
    const Factors even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
    to[0] = (kAA * kBB) * d[0] + (d[4] - (kAA + kBB) * d[2]);
    to[1] = even_a + kA * odd_a, to[2] = even_a - kA * odd_a;
    to[3] = even_b + kB * odd_b, to[4] = even_b - kB * odd_b;
    to[5] = (kAA * kBB) * d[1] + (d[5] - (kAA + kBB) * d[3]);
  }

  static DEPUTE_INLINE void weights(const Factors (&g)[3], Factors (&to)[6]) {
    const Factors even_a = g[0] + kAA * g[2], even_b = g[0] + kBB * g[2];
    to[0] = g[0], to[5] = g[2];
    to[1] = even_a + kA * g[1], to[2] = even_a - kA * g[1];
    to[3] = even_b + kB * g[1], to[4] = even_b - kB * g[1];
  }

  static DEPUTE_INLINE void output(const Totals (&m)[6], Totals (&to)[4]) {
    const Totals even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Totals even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = kOverZero * m[0] + (kOverA * even_a + kOverB * even_b);
    to[1] = (kOverA * kA) * odd_a + (kOverB * kB) * odd_b;
    to[2] = (kOverA * kAA) * even_a + (kOverB * kBB) * even_b;
    to[3] = (kOverA * kAA * kA) * odd_a + ((kOverB * kBB * kB) * odd_b + kOverInfinity * m[5]);
  }
};

// Applies a 1-D transform down the columns of a tile, and then along its rows.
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

// The top left output pixel of a tile. Tiles are numbered in row-major order across the batch.
struct TileOrigin {
  int64_t image, y, x;

  DEPUTE_INLINE TileOrigin(const ConvInput& w, int64_t tile) {
    const int64_t height = (w.out[0] + kTileSide - 1) / kTileSide;
    const int64_t width = (w.out[1] + kTileSide - 1) / kTileSide;
    image = tile / width / height;
    y = tile / width % height * kTileSide, x = tile % width * kTileSide;
  }

  DEPUTE_INLINE void advance(const ConvInput& w) {
    if ((x += kTileSide) < w.out[1]) return;
    x = 0;
    if ((y += kTileSide) >= w.out[0]) y = 0, ++image;
  }
};

DEPUTE_INLINE Group32* plane_address(const Planes& planes, int64_t tile, uint64_t k) {
  return planes.data + tile * planes.tile_stride + k / kCacheLine * planes.line_stride +
         k % kCacheLine;
}

// Channels are written in whole vectors, so the padding after the last channel holds garbage.
template <class Traits>
void transform_input(const ConvInput& given_input, int64_t first, int32_t zero_point,
                     const Planes& given) {
  using Factors = typename Transforms<Traits>::Factors;
  const ConvInput w = given_input;
  const Planes planes = given;
  const int64_t row_size = w.in[1] * w.channels;
  TileOrigin origin(w, first);
  for (int64_t tile = 0; tile < planes.tiles; ++tile, origin.advance(w)) {
    const int64_t top = origin.y - w.pad_before[0], left = origin.x - w.pad_before[1];
    const auto* in = static_cast<const typename Traits::Element*>(w.data) +
                     (origin.image * w.in[0] + top) * row_size + left * w.channels;
    const auto each_channel = [&](auto is_inside) __attribute__((always_inline)) {
      for (int64_t c = 0; c < w.channels; c += kWidth * Traits::kKR) {
        Group32* to = plane_address(planes, tile, c / Traits::kKR);
        transform_square(
            Transforms<Traits>::input,
            DEPUTE_AT() {
              return is_inside(y, x)
                         ? Traits::load_pixels(in + y * row_size + x * w.channels + c, zero_point)
                         : Factors{};
            },
            DEPUTE_AT(Factors v) { store(to + (y * 6 + x) * planes.plane_stride, Groups(v)); });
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

template <class Traits>
void transform_weights(const Weights& weights, Group32* planes, int64_t plane_stride) {
  using Factors = typename Transforms<Traits>::Factors;
  constexpr int64_t kTapGroups = Transforms<Traits>::kTapGroups;
  const Weights w = weights;
  const int64_t k_size = (w.length + Traits::kKR - 1) / Traits::kKR;
  for (int64_t column = 0; column < w.columns; column += kWidth) {
    const PanelPosition position(column, w.columns, k_size);
    const auto* from = static_cast<const typename Traits::Element*>(w.data) + column * w.stride;
    Group32* to = planes + position.offset;
    for (int64_t k = 0; k < k_size; k += kTapGroups) {
      const int64_t at = k * Traits::kKR;
      Factors taps[9][kTapGroups];
      _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < 9; ++tap) {
        Traits::read_taps(from + tap * (w.stride / 9) + at, w.stride, w.columns - column,
                          w.length - at, taps[tap]);
      }
      for (int64_t j = 0; j < min(kTapGroups, k_size - k); ++j, to += position.stride) {
        transform_square(
            Transforms<Traits>::weights, DEPUTE_AT() { return taps[y * 3 + x][j]; },
            DEPUTE_AT(Factors v) { store(to + (y * 6 + x) * plane_stride, Groups(v)); });
      }
    }
  }
}

template <class Traits>
bool transform_output(const ConvInput& given_input, int64_t first, const Planes& given,
                      const Gemm& epilogue) {
  using Totals = typename Transforms<Traits>::Totals;
  const ConvInput w = given_input;
  const Planes planes = given;
  const Gemm p = epilogue;
  Floats nan_flag = {};
  TileOrigin origin(w, first);
  for (int64_t tile = 0; tile < planes.tiles; ++tile, origin.advance(w)) {
    const int64_t height = w.out[0] - origin.y, width = w.out[1] - origin.x;
    const int64_t start = (origin.image * w.out[0] + origin.y) * w.out[1] + origin.x;
    for (int64_t c = 0; c < p.columns; c += kWidth) {
      const Group32* sums = plane_address(planes, tile, c);
      typename Traits::OutputWriter writer(p, c);
      transform_square(
          Transforms<Traits>::output,
          DEPUTE_AT() {
            return Totals(load(sums + (y * 6 + x) * planes.plane_stride, p.columns - c));
          },
          DEPUTE_AT(Totals v) {
            if (y < height && x < width) writer.write(start + y * w.out[1] + x, v);
          });
      nan_flag += writer.nan_flag();
    }
    const Activation& a = p.epilogue.activation;
    for (int64_t y = 0; a.apply && y < min(kTileSide, height); ++y) {
      a.apply(static_cast<float*>(p.out) + (start + y * w.out[1]) * p.out_stride,
              min(kTileSide, width), p.columns, p.out_stride, a.slope);
    }
  }
  return reduce<float>(nan_flag) == 0;
}
#undef DEPUTE_AT

// Reduces each of `Count` vectors to its largest lane, and returns the maxima as one vector.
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
                                                 const float* scales, float* to) {
  Floats smallest = splat(kInfinity<float>), largest = {};
  each_vector<float>(
      pixels, DEPUTE_EACH(first, count) {
        Floats each[kWidth];
        DEPUTE_UNROLL
        for (int64_t i = 0; i < kWidth; ++i) {
          // Lanes past the last pixel repeat that pixel.
          const float* pixel = in + (first + min(i, count - 1)) * channels;
          const auto absolute = [&](int64_t c) {
            return Floats(Ints(load(pixel + c) * load(scales + c)) & INT32_MAX);
          };
          // A Winograd layer has at least kWidth channels. So the last kWidth channels are loaded
          // as one whole vector, which may overlap the loop's loads.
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
