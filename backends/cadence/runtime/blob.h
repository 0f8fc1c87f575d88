/* The format of a compiled subgraph (a blob): a header, address spaces, instructions, and then
 * constants. Every field is 32 bits, little-endian. depute_cadence/blob.py writes it. */
#ifndef CADENCE_BLOB_H_
#define CADENCE_BLOB_H_

#include <stddef.h>
#include <stdint.h>

#define CADENCE_MAGIC 0x44414344u /* "DCAD" */
#define CADENCE_VERSION 1
#define CADENCE_MAX_BANKS 8
#define CADENCE_MAX_RANK 6

/* An address space. Space 0 is the blob itself. The memory banks for intermediate tensors follow,
 * and then the inputs and the outputs. */
typedef struct {
  uint32_t size;
  char name[12]; /* only banks have names */
} Space;

typedef struct {
  uint32_t magic, version, bank_count, input_count, output_count, instruction_count;
  Space spaces[];
} Blob;

typedef struct {
  uint32_t space, offset;
} Place;

/* The real number multiplier * 2^(exponent - 31). */
typedef struct {
  int32_t multiplier, exponent;
} Factor;

/* The geometry of a convolution or a pool over NHWC images. */
typedef struct {
  int32_t batch, in_height, in_width, in_channels, out_height, out_width, out_channels;
  int32_t height, width, stride_y, stride_x, dilation_y, dilation_x, groups, pad_top, pad_left;
  int32_t divisor; /* how an average pool counts its elements: a DIVISOR_ value */
} Window;
enum { DIVISOR_FIXED, DIVISOR_WITHOUT_PADDING, DIVISOR_WITH_PADDING };

/* The geometry of an elementwise instruction. Each operand has its own strides. */
typedef struct {
  int32_t sizes[CADENCE_MAX_RANK];
  int32_t strides[3][CADENCE_MAX_RANK]; /* of OUT, X and Y */
} Strided;

/* X is `batch` matrices of `rows` by `k`. In a matmul, Y is stored as `columns` by `k`. */
typedef struct {
  int32_t batch, rows, k, columns;
} Matrix;

/* An instruction's operands: its output, two inputs, its constant table and its scratch memory. */
enum { OUT, X, Y, TABLE, SCRATCH, OPERAND_COUNT };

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
  int32_t x_zero, y_zero, out_zero, low, high; /* zero points, and the clamp of the output */
  union {
    Window window;
    Strided strided;
    Matrix matrix;
  };
} Instruction;

/* The layouts of the TABLE operand. A layer with weights has three int32 arrays with an entry for
 * each channel: biases, multipliers and exponents. MUL and MATMUL have one Factor, and AVG_POOL has
 * a Factor for each divisor. The structs below are for ADD, the softmaxes and the norms. */
typedef struct {
  int32_t x, y, shift;
} AddTable;

typedef struct {
  Factor input, output;
  int32_t exponentials[256]; /* exp(x - max) * 2^30, indexed by the quantized max - x */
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
static inline const Instruction* instructions_of(const Blob* blob) {
  return (const Instruction*)(blob->spaces + space_count(blob));
}

/* Returns what is wrong with a blob, or NULL if all its instructions stay inside their spaces. */
const char* cadence_check(const void* data, size_t size);
/* Runs one instruction. `spaces` has the address of each space. */
void cadence_run(const Instruction* op, int8_t* const* spaces);
const char* cadence_kind_name(const Instruction* op);
/* Runs a whole blob under QEMU, with the kernels compiled for Xtensa. Returns an error message, or
 * NULL on success. */
const char* cadence_emulate(const Blob* blob, int8_t* const* spaces);

#endif
