/* A blob may be damaged, so each step's reach is checked once, and the kernels check nothing. */
#include <stdbool.h>

#include "blob.h"

/* Sizes saturate here. No space is this large. */
#define TOO_LARGE (1 << 30)
/* Keeps the arithmetic on a window's coordinates within 32 bits. */
#define LONGEST_SIDE (1 << 24)
/* No weights bound a pool's window, and each tap outside the image takes time. */
#define MOST_OVERHANG 1024

static uint32_t times(uint32_t a, uint32_t b) {
  const uint64_t product = (uint64_t)a * b;
  return product < TOO_LARGE ? (uint32_t)product : TOO_LARGE;
}

static uint32_t volume(int32_t a, int32_t b, int32_t c, int32_t d) {
  return a < 1 || b < 1 || c < 1 || d < 1 ? TOO_LARGE : times(times(a, b), times(c, d));
}

static bool walk_needs(const Step* step, uint32_t* needs) {
  const Walk* walk = &step->walk;
  uint32_t count = 1;
  needs[OUT] = needs[X] = 1;
  needs[Y] = step->kind != COPY;
  needs[TABLE] = step->kind == ADD ? sizeof(SumTable) : step->kind == MUL ? sizeof(Factor) : 0;
  for (int dim = 0; dim < CADENCE_MAX_RANK; ++dim) {
    count = volume(count, walk->sizes[dim], 1, 1);
    for (int operand = OUT; operand <= Y; ++operand) {
      if (walk->strides[operand][dim] < 0) return false;
      needs[operand] += times(walk->sizes[dim] - 1, walk->strides[operand][dim]);
      if (needs[operand] >= TOO_LARGE) return false;
    }
  }
  return count <= needs[OUT];
}

static bool window_needs(const Step* step, uint32_t* needs) {
  const Window* w = &step->window;
  const uint32_t taps = volume(w->height, w->width, 1, 1);
  needs[X] = volume(w->batch, w->in_height, w->in_width, w->in_channels);
  needs[OUT] = volume(w->batch, w->out_height, w->out_width, w->out_channels);
  if (volume(w->out_height, w->stride_y, 1, 1) > LONGEST_SIDE ||
      volume(w->out_width, w->stride_x, 1, 1) > LONGEST_SIDE ||
      volume(w->height, w->dilation_y, 1, 1) > LONGEST_SIDE ||
      volume(w->width, w->dilation_x, 1, 1) > LONGEST_SIDE || (uint32_t)w->pad_top > LONGEST_SIDE ||
      (uint32_t)w->pad_left > LONGEST_SIDE || w->groups < 1) {
    return false;
  }
  if (step->kind == MAX_POOL || step->kind == AVG_POOL) {
    const uint32_t factors = w->divisor == DIVISOR_FIXED ? 1 : taps;
    needs[TABLE] = step->kind == AVG_POOL ? times(factors, sizeof(Factor)) : 0;
    return w->in_channels == w->out_channels && w->height - MOST_OVERHANG <= w->in_height &&
           w->width - MOST_OVERHANG <= w->in_width;
  }
  if (w->in_channels % w->groups || w->out_channels % w->groups) return false;
  const uint32_t depth = times(taps, w->in_channels / w->groups);
  needs[Y] = times(depth, w->out_channels);
  needs[TABLE] = times(w->out_channels, 3 * sizeof(int32_t));
  needs[WORK] = step->kind == CONV ? depth : 0;
  return step->kind == CONV || (w->groups == w->in_channels && w->groups == w->out_channels);
}

static bool matrix_needs(const Step* step, uint32_t* needs) {
  const Matrix* m = &step->matrix;
  needs[OUT] = needs[X] = volume(m->batch, m->rows, m->depth, 1);
  switch (step->kind) {
    case LINEAR:
    case MATMUL:
      needs[Y] = volume(m->batch, m->columns, m->depth, 1);
      needs[OUT] = volume(m->batch, m->rows, m->columns, 1);
      needs[TABLE] = step->kind == MATMUL ? sizeof(Factor) : times(m->columns, 3 * sizeof(int32_t));
      return true;
    case LAYER_NORM:
    case RMS_NORM:
      needs[TABLE] = sizeof(NormTable) + times(m->depth, sizeof(((NormTable*)0)->items[0]));
      return true;
    case SOFTMAX:
    case LOG_SOFTMAX:
      needs[TABLE] = sizeof(SoftmaxTable);
      return true;
    default:
      needs[TABLE] = step->kind == LOOKUP ? 256 : 0;
      return true;
  }
}

/* How many bytes of each operand a step touches. */
static bool needs_of(const Step* step, uint32_t* needs) {
  switch (step->kind) {
    case COPY:
    case ADD:
    case MUL:
      return walk_needs(step, needs);
    case CONV:
    case DEPTHWISE:
    case MAX_POOL:
    case AVG_POOL:
      return window_needs(step, needs);
    default:
      return step->kind < KIND_COUNT && matrix_needs(step, needs);
  }
}

static bool is_sound(const Blob* blob, const Step* step) {
  uint32_t needs[OPERAND_COUNT] = {0};
  if (!needs_of(step, needs) || step->at[TABLE].space || step->at[TABLE].offset % 4) return false;
  for (int operand = 0; operand < OPERAND_COUNT; ++operand) {
    const Place at = step->at[operand];
    if (at.space >= space_count(blob)) return false;
    const uint32_t size = blob->spaces[at.space].size;
    if (at.offset > size || needs[operand] > size - at.offset) return false;
    const bool is_input = at.space >= first_input(blob) && at.space < first_output(blob);
    const bool is_written = needs[operand] && (operand == OUT || operand == WORK);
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
      sizeof(Blob) + spaces * sizeof(Space) + (uint64_t)blob->step_count * sizeof(Step) > size) {
    return "the blob is cut short or damaged; copy or export the file again";
  }
  for (uint32_t i = 0; i < spaces; ++i) {
    const Space* space = &blob->spaces[i];
    if (space->size >= TOO_LARGE || space->name[sizeof(space->name) - 1]) {
      return "the blob's plan of memory is damaged; copy or export the file again";
    }
  }
  for (uint32_t i = 0; i < blob->step_count; ++i) {
    if (!is_sound(blob, &steps_of(blob)[i])) {
      return "a step of the blob is damaged; copy or export the file again";
    }
  }
  return NULL;
}
