/* Checks the bounds of every instruction once, at load, so that the kernels need no checks. */
#include <stdbool.h>

#include "blob.h"

/* Size arithmetic saturates at this value, which is larger than any valid buffer. */
#define TOO_LARGE (1 << 30)
/* Keeps the arithmetic on a window's coordinates within 32 bits. */
#define MAX_SIDE (1 << 24)
/* Limits how much larger a pool's window may be than the image. Window positions outside the image
 * still take time to skip. */
#define MAX_OVERHANG 1024

static uint32_t times(uint32_t a, uint32_t b) {
  const uint64_t product = (uint64_t)a * b;
  return product < TOO_LARGE ? (uint32_t)product : TOO_LARGE;
}

static uint32_t volume(int32_t a, int32_t b, int32_t c, int32_t d) {
  return a < 1 || b < 1 || c < 1 || d < 1 ? TOO_LARGE : times(times(a, b), times(c, d));
}

static bool strided_extents(const Instruction* op, uint32_t* extents) {
  const Strided* strided = &op->strided;
  uint32_t count = 1;
  extents[OUT] = extents[X] = 1;
  extents[Y] = op->kind != COPY;
  extents[TABLE] = op->kind == ADD ? sizeof(AddTable) : op->kind == MUL ? sizeof(Factor) : 0;
  for (int dim = 0; dim < CADENCE_MAX_RANK; ++dim) {
    count = volume(count, strided->sizes[dim], 1, 1);
    for (int operand = OUT; operand <= Y; ++operand) {
      if (strided->strides[operand][dim] < 0) return false;
      extents[operand] += times(strided->sizes[dim] - 1, strided->strides[operand][dim]);
      if (extents[operand] >= TOO_LARGE) return false;
    }
  }
  return count <= extents[OUT];
}

static bool window_extents(const Instruction* op, uint32_t* extents) {
  const Window* w = &op->window;
  const uint32_t taps = volume(w->height, w->width, 1, 1);
  extents[X] = volume(w->batch, w->in_height, w->in_width, w->in_channels);
  extents[OUT] = volume(w->batch, w->out_height, w->out_width, w->out_channels);
  if (volume(w->out_height, w->stride_y, 1, 1) > MAX_SIDE ||
      volume(w->out_width, w->stride_x, 1, 1) > MAX_SIDE ||
      volume(w->height, w->dilation_y, 1, 1) > MAX_SIDE ||
      volume(w->width, w->dilation_x, 1, 1) > MAX_SIDE || (uint32_t)w->pad_top > MAX_SIDE ||
      (uint32_t)w->pad_left > MAX_SIDE || w->groups < 1) {
    return false;
  }
  if (op->kind == MAX_POOL || op->kind == AVG_POOL) {
    const uint32_t factors = w->divisor == DIVISOR_FIXED ? 1 : taps;
    extents[TABLE] = op->kind == AVG_POOL ? times(factors, sizeof(Factor)) : 0;
    return w->in_channels == w->out_channels && w->height - MAX_OVERHANG <= w->in_height &&
           w->width - MAX_OVERHANG <= w->in_width;
  }
  if (w->in_channels % w->groups || w->out_channels % w->groups) return false;
  const uint32_t k = times(taps, w->in_channels / w->groups);
  extents[Y] = times(k, w->out_channels);
  extents[TABLE] = times(w->out_channels, 3 * sizeof(int32_t));
  extents[SCRATCH] = op->kind == CONV ? k : 0;
  return op->kind == CONV || (w->groups == w->in_channels && w->groups == w->out_channels);
}

static bool matrix_extents(const Instruction* op, uint32_t* extents) {
  const Matrix* m = &op->matrix;
  extents[OUT] = extents[X] = volume(m->batch, m->rows, m->k, 1);
  switch (op->kind) {
    case LINEAR:
    case MATMUL:
      extents[Y] = volume(m->batch, m->columns, m->k, 1);
      extents[OUT] = volume(m->batch, m->rows, m->columns, 1);
      extents[TABLE] = op->kind == MATMUL ? sizeof(Factor) : times(m->columns, 3 * sizeof(int32_t));
      return true;
    case LAYER_NORM:
    case RMS_NORM:
      extents[TABLE] = sizeof(NormTable) + times(m->k, sizeof(((NormTable*)0)->items[0]));
      return true;
    case SOFTMAX:
    case LOG_SOFTMAX:
      extents[TABLE] = sizeof(SoftmaxTable);
      return true;
    default:
      extents[TABLE] = op->kind == LOOKUP ? 256 : 0;
      return true;
  }
}

/* Computes the bytes touched in each operand. Returns false for a malformed instruction. */
static bool extents_of(const Instruction* op, uint32_t* extents) {
  switch (op->kind) {
    case COPY:
    case ADD:
    case MUL:
      return strided_extents(op, extents);
    case CONV:
    case DEPTHWISE:
    case MAX_POOL:
    case AVG_POOL:
      return window_extents(op, extents);
    default:
      return op->kind < KIND_COUNT && matrix_extents(op, extents);
  }
}

static bool is_valid(const Blob* blob, const Instruction* op) {
  uint32_t extents[OPERAND_COUNT] = {0};
  if (!extents_of(op, extents) || op->at[TABLE].space || op->at[TABLE].offset % 4) return false;
  for (int operand = 0; operand < OPERAND_COUNT; ++operand) {
    const Place at = op->at[operand];
    if (at.space >= space_count(blob)) return false;
    const uint32_t size = blob->spaces[at.space].size;
    if (at.offset > size || extents[operand] > size - at.offset) return false;
    const bool is_input = at.space >= first_input(blob) && at.space < first_output(blob);
    const bool is_written = extents[operand] && (operand == OUT || operand == SCRATCH);
    if (is_written && (at.space == 0 || is_input)) return false;
  }
  return true;
}

const char* cadence_check(const void* data, size_t size) {
  const Blob* blob = data;
  if ((uintptr_t)data % 4) return "the blob is not aligned to 4 bytes";
  if (size < sizeof(Blob) + sizeof(Space) || blob->magic != CADENCE_MAGIC) {
    return "this is not a Cadence blob; export the model again";
  }
  if (blob->version != CADENCE_VERSION) {
    return "the blob is of another version; export the model again, or upgrade depute-cadence";
  }
  const uint64_t spaces = 1ull + blob->bank_count + blob->input_count + blob->output_count;
  if (blob->spaces[0].size != size || blob->bank_count > CADENCE_MAX_BANKS ||
      sizeof(Blob) + spaces * sizeof(Space) +
              (uint64_t)blob->instruction_count * sizeof(Instruction) >
          size) {
    return "the blob is cut short or damaged; copy or export the file again";
  }
  for (uint32_t i = 0; i < spaces; ++i) {
    const Space* space = &blob->spaces[i];
    if (space->size >= TOO_LARGE || space->name[sizeof(space->name) - 1]) {
      return "the blob's memory plan is damaged; copy or export the file again";
    }
  }
  for (uint32_t i = 0; i < blob->instruction_count; ++i) {
    if (!is_valid(blob, &instructions_of(blob)[i])) {
      return "an instruction of the blob is damaged; copy or export the file again";
    }
  }
  return NULL;
}
