// The interface of our microkernels: their arguments, and one table of functions per instruction
// set. A microkernel runs on one thread and validates nothing.
//
// In a GEMM, C = A * B, A holds the activations, a row per pixel or token, and B the weights, a
// column per output channel. Along K, elements form 32-bit packed groups that one vector lane
// multiplies at once: one float, two 16-bit numbers or four int8. Sizes along K, and strides in A
// and in packed B, count those groups.
//
// This header must define no function, since it is compiled for every instruction set: the linker
// keeps one copy of an inline function, and could keep the copy that needs AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>

namespace depute::xnnpack {

using Group32 = uint32_t;
// The number of packed groups in a cache line.
inline constexpr int64_t kCacheLine = 16;

// A block of B has at most kNC columns, and starts at a multiple of kColumnUnit.
inline constexpr int64_t kNC = 64, kColumnUnit = 16;
// kMR is the number of rows in a GEMM tile. Up to kMaxGemvRows rows can run as a GEMV instead. Its
// result for a row is bitwise the same at any such row count, as speculative decoding requires.
inline constexpr int64_t kMR = 6, kMaxGemvRows = 4;
// 4-bit weights have a scale for every block of this many weights.
inline constexpr int64_t kInt4Block = 32;
// Winograd's F(4x4, 3x3) maps a 6x6 input tile to 36 values, and those to a 4x4 output tile. Each
// of the 36 positions is a GEMM of its own, whose operands are called planes.
inline constexpr int64_t kPlanes = 36, kTileSide = 4;

// Unpacked weights: each column is `length` contiguous elements, and columns are `stride` apart.
struct Weights {
  const void* data;
  int64_t columns, length, stride;
  // For 4-bit and 5-bit weights, whose stride is in bytes: one bfloat16 per kInt4Block weights.
  const uint16_t* scales = nullptr;
};

// Rows of memory, `stride` bytes apart, that a GEMM prefetches because the next GEMM reads them.
struct PrefetchRange {
  const char* data;
  int64_t rows, stride;
};

// An activation function, which works in place on rows that are `stride` apart. `apply` is null if
// there is none. Only a leaky ReLU has a slope.
struct Activation {
  void (*apply)(float* data, int64_t rows, int64_t width, int64_t stride, float slope) = nullptr;
  float slope = 0;
};

// The fp32 epilogue: activation(clamp(sum + bias + residual)). Either pointer may be null. The
// residual has the layout of the output.
struct Epilogue {
  const float *bias = nullptr, *residual = nullptr;
  float low = -__builtin_inff(), high = __builtin_inff();
  Activation activation = {};
};

// The parameters of one row of A that was dynamically quantized to uint8.
struct RowQuantization {
  float scale;
  int32_t zero_point;
};

// A fused int8 add, if `residual` is not null. To match the unfused graph, the GEMM's result is
// first rounded and clamped to [gemm_low, gemm_high]. Scales are relative to the output's scale.
struct Int8Residual {
  const int8_t* residual;
  int32_t residual_zero;
  float residual_scale, gemm_scale, gemm_low, gemm_high;
};

// The epilogue of an integer GEMM. If A was dynamically quantized, the sums are scaled to fp32 and
// go through the Epilogue. Otherwise they become int8, clamped to the Epilogue's bounds, which are
// then relative to the output's zero point.
struct Requantization {
  const float* scales;
  // Null, or the RowQuantization of A's first row. Each later row's is `in_stride` further on.
  const Group32* rows;
  const int32_t* bias;
  int32_t in_zero, out_zero;  // Zero points.
  Int8Residual add;
};

// out = epilogue(in * packed), for one block of B.
struct Gemm {
  int64_t rows, columns, k_size;
  const Group32* in;
  int64_t in_stride;
  const Group32* packed;
  void* out;
  int64_t out_stride;  // In elements of the output.
  PrefetchRange prefetch = {};
  Epilogue epilogue = {};
  Requantization requant = {};
};

// A convolution's NHWC input and its geometry. Each pair is {height, width}.
struct ConvInput {
  const void* data;
  int64_t channels, in[2], out[2], kernel[2], stride[2], dilation[2], pad_before[2];
};

// Winograd's transformed tiles. Channels are stored in runs of one cache line, and `line_stride` is
// the distance from one run to the next.
struct Planes {
  Group32* data;
  int64_t tiles, tile_stride, plane_stride, line_stride;
};

// A range of channels, and the input's stride between pixels.
struct Channels {
  int64_t first, count, in_stride;
};

// One output row of a depthwise convolution. `in` and `out` point at channel `channels.first`.
struct DepthwiseRow {
  // The input row under each row of the kernel, or null in the padding.
  const void* in[7];
  void* out;
  Channels channels;
  // The biases, the scales, then each tap's weights: rows of channels, padded to kColumnUnit.
  const float* packed;
  float low, high;
  int32_t in_zero, out_zero;  // Zero points, for int8.
};
using DepthwiseMicrokernel = void (*)(const ConvInput&, const DepthwiseRow&);

// The output row `y` of one image, for a convolution with a few channels in each group.
struct SmallGroupsRow {
  const float* image;
  int64_t y;
  // A block for every kColumnUnit output channels. A block has a row of biases, and then a row of
  // weights for each tap and each input of a group.
  const float* packed;
  float* out;
  float low, high;
};
using SmallGroupsMicrokernel = void (*)(const ConvInput&, const SmallGroupsRow&);

enum class RowFunction {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kNegate,
  kSquare,
  kSqrt,
  kRsqrt,
  kClamp,
  kExp,
  kSin,
  kCos,
  kSigmoid,
  kTanh,
  kSilu,
  kGelu,
  kGeluTanh,
  kHardswish,
  kLeakyRelu,
  kMish,
  kSoftplus,
  kStandardize,
  kSum,
  kMean
};

// An elementwise function of some rows, or a reduction of each row. If it is unary, `b` equals `a`.
struct RowwiseOp {
  struct Input {
    const float* data;
    int64_t stride;
    // Whether each row is a single element that is broadcast to all columns.
    bool is_broadcast;
  };
  RowFunction function;
  int64_t rows, width;
  Input a, b;
  float* out;
  int64_t out_stride;
  // A clamp's bounds, and a leaky ReLU's slope or the epsilon of kStandardize.
  float low = 0, high = 0, scalar = 0;
};

struct GemmMicrokernels {
  // The number of elements in a packed group.
  int64_t kr;
  // Packs a block of B. A packed column takes at most one group per group along K, one more for its
  // sum, and one for each scale of 4-bit or 5-bit weights.
  void (*pack_b)(const Weights&, Group32* to);
  void (*multiply)(const Gemm&);
  // Multiplies up to kMaxGemvRows rows by unpacked weights.
  void (*gemv)(const Gemm&, const Weights&);
  // Copies `count` convolution windows to rows of A, padding with the zero point. It may write one
  // vector past the end of each row.
  void (*im2col)(const ConvInput&, int64_t first, int64_t count, int32_t zero_point, Group32* to,
                 int64_t stride);
};

struct MagnitudeRange {
  float smallest, largest;
};

struct WinogradMicrokernels {
  int64_t kr;
  // The cost of a Winograd multiply, including its share of the transforms, relative to a multiply
  // in a direct convolution.
  double cost;
  // For int8: whether the results are exact with these weights and this input zero point.
  bool (*sums_fit)(const Weights&, int32_t zero_point);
  // Transforms `planes.tiles` input tiles, starting at tile number `first`.
  void (*transform_input)(const ConvInput&, int64_t first, int32_t zero_point, const Planes&);
  // Transforms 3x3 weights, and packs one block of B per plane. Taps are `stride` / 9 apart.
  void (*transform_weights)(const Weights&, Group32* to, int64_t plane_stride);
  // The GEMM of one plane. Its residual is null, or the output itself in order to accumulate.
  void (*multiply)(const Gemm&);
  // Computes all planes for one cache line of columns, from unpacked weights. Each of the `count`
  // batches holds up to `batch_tiles` tiles, laid out as [cache line of
  // channels][plane][tile][channel]. The sums go after them, in the space of one more cache line of
  // channels.
  void (*multiply_few_tiles)(const Planes* batches, int64_t count, const Weights&);
  // `multiply_few_tiles` is faster than `multiply` for a layer of up to `few_tiles` tiles.
  int64_t batch_tiles, few_tiles;
  // Transforms the sums to output tiles, and applies the direct GEMM's epilogue (bias, residual,
  // clamp). Returns whether every result was finite.
  bool (*transform_output)(const ConvInput&, int64_t first, const Planes& sums, const Gemm&);
  // For fp32: writes each pixel's largest absolute value, ignoring NaN, and returns their range.
  // Each channel is first multiplied by its entry in `scales`.
  MagnitudeRange (*magnitudes)(const float* in, int64_t pixels, int64_t channels,
                               const float* scales, float* to);
};

struct F32Microkernels {
  GemmMicrokernels gemm;
  // Applies the GEMM's epilogue to finished column-major sums, and stores them row-major.
  void (*transposed_epilogue)(const Gemm&, const float* sums, int64_t stride);
  WinogradMicrokernels winograd;
  // For 3x3 with strides 1 and 2, then 5x5 with strides 1 and 2, then in fp32 7x7 with stride 1.
  DepthwiseMicrokernel depthwise[5], int8_depthwise[4];
  // Returns null if there is no microkernel for groups with these numbers of channels.
  SmallGroupsMicrokernel (*small_groups)(int64_t inputs, int64_t outputs);
  void (*rowwise)(const RowwiseOp&);
  // The result's `apply` is null if the function is not an activation.
  Activation (*activation)(RowFunction, float slope);
  // For each column of a dense matrix: its mean, and the sum of squared differences from that.
  void (*column_moments)(const float* in, int64_t rows, int64_t width, float* means,
                         float* squares);
};

struct QuantizedMicrokernels {
  GemmMicrokernels gemm;
  // Dynamically quantizes a row to uint8. It may write one vector past the row's end.
  RowQuantization (*quantize_row)(const float* in, int64_t count, Group32* to);
  // Marks the activations that need the slow path on a CPU without VNNI. If not null, it must be
  // run on A before `multiply`, but never before `gemv`. After each row's last cache line, it
  // writes up to five groups, plus one per cache line of the row.
  void (*scan_rows)(Group32* rows, int64_t count, int64_t stride, int64_t length,
                    const Requantization&);
};

struct MicrokernelTable {
  F32Microkernels f32;
  // These are all null without AVX2, where XNNPACK's microkernels are faster. `int8_nonnegative`
  // requires an input whose zero point is its lowest value, as after a ReLU.
  QuantizedMicrokernels int8 = {}, int8_nonnegative = {}, int4 = {}, int5 = {};
  WinogradMicrokernels int8_winograd = {};
  // Rounds fp32 operands to bfloat16, and sums in fp32. It is null without AVX-512's bf16.
  GemmMicrokernels bf16 = {};
};
// The `vnni` table has no fp32 entries. `microkernels()` fills them in from `avx512`.
extern const MicrokernelTable baseline, avx2, avx512, vnni;

// The table for the best instruction set that the CPU and the DEPUTE_ISA environment variable
// allow.
const MicrokernelTable& microkernels();

}  // namespace depute::xnnpack
