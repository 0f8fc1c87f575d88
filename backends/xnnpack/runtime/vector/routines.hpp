// Our own vectorized inner loops, as tables of functions. They run on one thread and check nothing.
//
// Each instruction set's build includes this file, so it must define no function: the linker keeps
// one copy of an inline function, and might keep the one that needs AVX-512.
//
// Products work on words of four bytes: one float, or a few integers that one instruction
// multiplies and adds up. Steps count words, unless they say otherwise.
#pragma once

#include <cstddef>
#include <cstdint>

namespace depute::xnnpack {

using Word = uint32_t;
// In a line of the cache.
inline constexpr int64_t kLineWords = 16;

// Weights are packed in groups of at most this many columns, that start at a multiple of the least.
inline constexpr int64_t kGroupColumns = 64, kLeastColumns = 16;
inline constexpr int64_t kTileRows = 6, kMostDotRows = 3;
inline constexpr int64_t kNibbleBlock = 32;
// Winograd's F(4x4, 3x3) turns a tile of 6x6 pixels into this many planes, and those into 4x4.
inline constexpr int64_t kPlanes = 36, kTileSide = 4;

// Weights as the file has them: for each column, `length` items that are `step` items apart.
struct Weights {
  const void* data;
  int64_t columns, length, step;
  // Of 4-bit weights, whose step is in bytes: a bfloat16 for each kNibbleBlock of them.
  const uint16_t* scales = nullptr;
};

// Rows of memory, `step` bytes apart, that a product brings into cache as it goes, for the next.
struct Ahead {
  const char* data;
  int64_t rows, step;
};

// What becomes of fp32 sums: they are added to whichever are not null, and clamped. The addend is
// laid out as the result is.
struct Ending {
  const float *bias, *addend;
  float low, high;
};

// How one row was quantized. The integers are unsigned.
struct RowScale {
  float scale;
  int32_t zero;
};

// A sum with int8 that is laid out as the result is. A product's own result is first rounded,
// between its own bounds, as it would be if it were stored. The scales are in steps of the sum.
struct Addition {
  const int8_t* addend;
  int32_t addend_zero;
  float addend_scale, own_scale, own_low, own_high;
};

// What becomes of integer sums. With `rows` they become floats, for an Ending. Without, they
// become int8, and the Ending's clamp is relative to `out_zero`.
struct Rescaling {
  const float* scales;
  // The first row's RowScale. The others are `in_step` apart.
  const Word* rows;
  const int32_t* bias;
  int32_t in_zero, out_zero;
  // If its addend is not null.
  Addition addition;
};

// `rows` rows times one packed group.
struct Product {
  int64_t rows, columns, depth;
  const Word* in;
  int64_t in_step;
  const Word* packed;
  void* out;
  // In elements.
  int64_t out_step;
  Ending ending;
  Rescaling rescaling;
  Ahead ahead;
};

// A batch of channels-last images and the windows on it. Pairs are height, then width.
struct Windows {
  const void* data;
  int64_t channels, in[2], out[2], kernel[2], stride[2], dilation[2], before[2];
};

// Winograd's planes of some tiles. Channels lie together in lines, and the steps are between lines,
// planes and tiles.
struct Planes {
  Word* data;
  int64_t tiles, tile_step, plane_step, line_step;
};

// Some of the channels. `in_step` is between pixels of an input that may hold no others.
struct Channels {
  int64_t first, count, in_step;
};

// One row of a depthwise convolution's result. It and the input start at the first of `channels`.
struct DepthwiseRow {
  // A row of the input for each of the kernel's, or null in the padding.
  const void* in[5];
  void* out;
  Channels channels;
  // For each channel, padded to kLeastColumns: the bias, the scale, then the weight of each tap.
  const float* packed;
  float low, high;
  // Of int8.
  int32_t in_zero, out_zero;
};
using DepthwiseRoutine = void (*)(const Windows&, const DepthwiseRow&);

enum class RowFunction {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kNegate,
  kSquare,
  kRoot,
  kInverseRoot,
  kClamp,
  kExp,
  kSigmoid,
  kTanh,
  kSum,
  kMean
};

// A function of each item of some rows, or the sum of each row. With one input, `b` is `a`.
struct RowWork {
  struct Input {
    const float* data;
    int64_t step;
    // Whether a row is one item, for all columns.
    bool repeats;
  };
  RowFunction function;
  int64_t rows, width;
  Input a, b;
  float* out;
  int64_t out_step;
  float low, high;
};

struct ProductRoutines {
  int64_t per_word;
  // A column takes its depth, one more word, and one for each of its scales.
  void (*pack)(const Weights&, Word* to);
  void (*multiply)(const Product&);
  // The same for up to kMostDotRows rows, with no packing.
  void (*dots)(const Product&, const Weights&);
  // Copies `count` windows, each as one row. It may write a vector past each row's end.
  void (*gather)(const Windows&, int64_t first, int64_t count, int32_t zero, Word* to,
                 int64_t step);
};

struct MagnitudeRange {
  float smallest, largest;
};

struct WinogradRoutines {
  int64_t per_word;
  // Of a product with its share of the transforms, in direct products.
  double cost;
  // If not null, the rest is only for weights that it accepts. `zero` is the input's, as an int8.
  bool (*sums_fit)(const Weights&, int32_t zero);
  void (*tiles_to_planes)(const Windows&, int64_t first, int32_t zero, const Planes&);
  // Packs a group for each plane. The taps of a column are `step` / 9 apart.
  void (*weights_to_planes)(const Weights&, Word* to, int64_t plane_step);
  // Of one plane. The addend is null, or the result itself.
  void (*multiply)(const Product&);
  // Multiplies groups of up to `group_tiles` by a line of columns, with no packing. Each has whole
  // lines of channels, with no gaps and tiles innermost, and then one more line for its sums.
  void (*multiply_few_tiles)(const Planes* groups, int64_t count, const Weights&);
  // Up to `few_tiles` in all, that is the faster way.
  int64_t group_tiles, few_tiles;
  // Ends the tiles as the product, whose rows are all the pixels, would end them. Returns whether
  // all were finite.
  bool (*planes_to_tiles)(const Windows&, int64_t first, const Planes& sums, const Product&);
  // Writes the largest absolute value among each pixel's channels, ignoring NaN, and returns the
  // range of those. It is null for integers, whose transforms are exact.
  MagnitudeRange (*magnitudes)(const float* in, int64_t pixels, int64_t channels, float* to);
};

struct FloatRoutines {
  ProductRoutines products;
  // Ends a product whose sums are ready, with those of each column `step` apart.
  void (*finish_transposed)(const Product&, const float* sums, int64_t step);
  WinogradRoutines winograd;

  // By whether the kernel is 5 wide rather than 3, and by the stride less one.
  DepthwiseRoutine depthwise[2][2], int8_depthwise[2][2];

  void (*work_on_rows)(const RowWork&);
};

struct IntegerRoutines {
  ProductRoutines products;
  // It may write a vector past the row's end.
  RowScale (*quantize_row)(const float* in, int64_t count, Word* to);
  // If not null, `multiply` needs this done to its rows of `length` items, and `dots` must not have
  // it. After the last line of a row, it writes up to five words, and one for each line.
  void (*survey_rows)(Word* rows, int64_t count, int64_t step, int64_t length, const Rescaling&);
};

struct Level {
  FloatRoutines floats;
  // All null where XNNPACK's kernels are the better.
  // `rectified` is only for inputs whose zero is their least value, as after a ReLU.
  IntegerRoutines integers, rectified, nibbles;
  // All null but on x86 without VNNI.
  WinogradRoutines int8_winograd;
};
// `vnni` has no floats of its own.
extern const Level baseline, avx2, avx512, vnni;

// Those of the best instruction set that this processor has, and that DEPUTE_ISA allows.
const Level& routines();

}  // namespace depute::xnnpack
