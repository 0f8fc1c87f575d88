/* The blob: a header, its spaces, its steps, then constants. Every field is 32 bits, little-endian.
 * depute_cadence/blob.py writes it. */
#ifndef CADENCE_BLOB_H_
#define CADENCE_BLOB_H_

#include <stddef.h>
#include <stdint.h>

#define CADENCE_MAGIC 0x44414344u /* "DCAD" */
#define CADENCE_VERSION 1
#define CADENCE_MAX_BANKS 8
#define CADENCE_MAX_RANK 6

/* A piece of memory that steps address: the blob itself, then the banks, inputs and outputs. */
typedef struct {
  uint32_t size;
  char name[12]; /* of a bank */
} Space;

typedef struct {
  uint32_t magic, version, bank_count, input_count, output_count, step_count;
  Space spaces[];
} Blob;

typedef struct {
  uint32_t space, offset;
} Place;

/* The real number multiplier * 2^(exponent - 31). */
typedef struct {
  int32_t multiplier, exponent;
} Factor;

/* Steps over channels-last images. */
typedef struct {
  int32_t batch, in_height, in_width, in_channels, out_height, out_width, out_channels;
  int32_t height, width, stride_y, stride_x, dilation_y, dilation_x, groups, pad_top, pad_left;
  int32_t divisor; /* of an average, below */
} Window;
enum { DIVISOR_FIXED, DIVISOR_WITHOUT_PADDING, DIVISOR_WITH_PADDING };

/* Steps that visit each element once. Each operand has its own strides. */
typedef struct {
  int32_t sizes[CADENCE_MAX_RANK];
  int32_t strides[3][CADENCE_MAX_RANK]; /* of OUT, X and Y */
} Walk;

/* Steps over `batch` matrices of `rows` by `depth`. A product's other side is `columns` by `depth`.
 */
typedef struct {
  int32_t batch, rows, depth, columns;
} Matrix;

enum { OUT, X, Y, TABLE, WORK, OPERAND_COUNT };

enum {
  COPY,
  RELU,
  LOOKUP,
  ADD,
  MUL,
  LINEAR,
  MATMUL,
  CONV,
  DEPTHWISE,
  MAX_POOL,
  AVG_POOL,
  SOFTMAX,
  LOG_SOFTMAX,
  LAYER_NORM,
  RMS_NORM,
  KIND_COUNT
};

typedef struct {
  uint32_t kind;
  Place at[OPERAND_COUNT];
  int32_t x_zero, y_zero, out_zero, low, high;
  union {
    Window window;
    Walk walk;
    Matrix matrix;
  };
} Step;

/* What TABLE holds. A layer with weights has an int32 bias for each channel, then a multiplier for
 * each, then an exponent for each. A product has a Factor, and an average one for each divisor. */
typedef struct {
  int32_t x, y, shift;
} SumTable;

typedef struct {
  Factor input, output;
  int32_t exponentials[256]; /* of each distance below a row's largest value, times 2^30 */
} SoftmaxTable;

typedef struct {
  uint32_t epsilon_low, epsilon_high;
  struct {
    Factor gain;
    int32_t bias;
  } items[];
} NormTable;

static inline uint32_t first_input(const Blob* blob) { return 1 + blob->bank_count; }
static inline uint32_t first_output(const Blob* blob) {
  return first_input(blob) + blob->input_count;
}
static inline uint32_t space_count(const Blob* blob) {
  return first_output(blob) + blob->output_count;
}
static inline const Step* steps_of(const Blob* blob) {
  return (const Step*)(blob->spaces + space_count(blob));
}

/* What is wrong with a blob, or NULL. The steps of one that passes stay inside their spaces. */
const char* cadence_check(const void* data, size_t size);
/* `spaces` has the address of each space. */
void cadence_run_step(const Step* step, int8_t* const* spaces);
const char* cadence_step_name(const Step* step);

#endif
