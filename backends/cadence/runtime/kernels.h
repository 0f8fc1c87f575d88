/* The int8 kernels. They use no floats, no heap and no C library. Build them with -fwrapv. */
#ifndef CADENCE_KERNELS_H_
#define CADENCE_KERNELS_H_

#include "blob.h"

typedef struct {
  int8_t* out;
  const int8_t *x, *y;
  const void* table;
  int8_t* scratch;
} Operands;

typedef void Kernel(const Instruction* op, const Operands* o);
Kernel cadence_copy, cadence_relu, cadence_lookup, cadence_add, cadence_mul;
Kernel cadence_linear, cadence_matmul, cadence_conv, cadence_depthwise;
Kernel cadence_max_pool, cadence_avg_pool, cadence_softmax, cadence_log_softmax, cadence_norm;

/* out[r] = clamp(out_zero + rescale(bias[r] + weights[r] . x)) for each row r. See matvec.c. */
void cadence_matvec(int8_t* out, const int8_t* weights, const int8_t* x, const int32_t* bias,
                    int32_t rows, int32_t k, const int32_t* multipliers, const int32_t* exponents,
                    int32_t out_zero, int32_t low, int32_t high);

static inline int32_t min32(int32_t a, int32_t b) { return a < b ? a : b; }
static inline int32_t max32(int32_t a, int32_t b) { return a > b ? a : b; }

/* Returns value * multiplier * 2^(exponent - 31), rounded once, with ties to even as in PyTorch.
 * Scales in a ratio such as 2 make ties common, and always rounding them up would add a bias. */
static inline int64_t rescale(int32_t value, int32_t multiplier, int32_t exponent) {
  const int32_t shift = min32(max32(31 - exponent, 1), 63);
  const int64_t product = (int64_t)value * multiplier, halves = product >> (shift - 1);
  /* A tie is an odd number of halves, with no remainder. */
  const int is_tie = (halves & 1) && ((product - 1) >> (shift - 1)) != halves;
  return ((halves + 1) >> 1) & ~(int64_t)is_tie;
}

static inline int8_t saturate(int64_t value, int32_t low, int32_t high) {
  return (int8_t)(value < low ? low : value > high ? high : value);
}

static inline int8_t requantize(const Instruction* op, int32_t value, Factor factor) {
  const int64_t quantized = rescale(value, factor.multiplier, factor.exponent);
  return saturate(quantized + op->out_zero, op->low, op->high);
}

/* The taps (kernel positions) of a window that lie inside the image, along one axis. */
typedef struct {
  int32_t first, end; /* indices of taps */
  int32_t origin;     /* the coordinate of tap 0 */
} Taps;

static inline Taps taps_at(int32_t origin, int32_t count, int32_t dilation, int32_t side) {
  Taps taps = {0, count, origin};
  while (taps.first < taps.end && origin + taps.first * dilation < 0) ++taps.first;
  while (taps.first < taps.end && origin + (taps.end - 1) * dilation >= side) --taps.end;
  return taps;
}

/* Calls `visit` for each output pixel, with the input image and the address of that pixel. */
typedef void Visit(const Instruction*, const Operands*, const int8_t* image, Taps rows,
                   Taps columns, int8_t* out);
void cadence_each_window(const Instruction* op, const Operands* o, Visit* visit);

static inline const int8_t* pixel_at(const Window* w, const int8_t* image, Taps rows, int32_t row,
                                     Taps columns, int32_t column) {
  const int32_t y = rows.origin + row * w->dilation_y, x = columns.origin + column * w->dilation_x;
  return image + (y * w->in_width + x) * w->in_channels;
}

#endif
