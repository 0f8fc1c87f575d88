#include "kernels.h"

enum { INNER = CADENCE_MAX_RANK - 1 };

typedef struct {
  int32_t count, out_stride, x_stride, y_stride;
} Line;

/* Calls `visit` for each run of elements along the innermost dim. */
static void each_line(const Instruction* op, Operands o, int dim,
                      void (*visit)(const Instruction*, Operands, Line)) {
  const Strided* w = &op->strided;
  const Line line = {w->sizes[dim], w->strides[OUT][dim], w->strides[X][dim], w->strides[Y][dim]};
  if (dim == INNER) {
    visit(op, o, line);
    return;
  }
  for (int32_t i = 0; i < line.count; ++i) {
    const Operands inner = {o.out + i * line.out_stride, o.x + i * line.x_stride,
                            o.y + i * line.y_stride, o.table, NULL};
    each_line(op, inner, dim + 1, visit);
  }
}

static void copy_line(const Instruction* op, Operands o, Line line) {
  (void)op;
  for (int32_t i = 0; i < line.count; ++i) o.out[i * line.out_stride] = o.x[i * line.x_stride];
}

/* The two multipliers are under 2^22, so the sum needs only 32 bits. Ties round to even. */
static void add_line(const Instruction* op, Operands o, Line line) {
  const AddTable by = *(const AddTable*)o.table;
  const int32_t shift = (by.shift - 1) & 31, zeros = op->x_zero * by.x + op->y_zero * by.y;
  for (int32_t i = 0; i < line.count; ++i) {
    const int32_t sum = o.x[i * line.x_stride] * by.x + o.y[i * line.y_stride] * by.y - zeros;
    const int32_t is_tie = (uint32_t)sum << (31 - shift) == 0x80000000u;
    const int32_t quantized = ((((sum >> shift) + 1) >> 1) & ~is_tie) + op->out_zero;
    o.out[i * line.out_stride] = (int8_t)min32(max32(quantized, op->low), op->high);
  }
}

static void multiply_line(const Instruction* op, Operands o, Line line) {
  for (int32_t i = 0; i < line.count; ++i) {
    const int32_t x = o.x[i * line.x_stride] - op->x_zero;
    const int32_t y = o.y[i * line.y_stride] - op->y_zero;
    o.out[i * line.out_stride] = requantize(op, x * y, *(const Factor*)o.table);
  }
}

void cadence_copy(const Instruction* op, const Operands* o) { each_line(op, *o, 0, copy_line); }
void cadence_add(const Instruction* op, const Operands* o) { each_line(op, *o, 0, add_line); }
void cadence_mul(const Instruction* op, const Operands* o) { each_line(op, *o, 0, multiply_line); }

void cadence_relu(const Instruction* op, const Operands* o) {
  const int32_t count = op->matrix.k, low = op->low, high = op->high;
  const int8_t* x = o->x;
  int8_t* out = o->out;
  for (int32_t i = 0; i < count; ++i) out[i] = (int8_t)min32(max32(x[i], low), high);
}

void cadence_lookup(const Instruction* op, const Operands* o) {
  const int32_t count = op->matrix.k;
  const int8_t *x = o->x, *middle = (const int8_t*)o->table + 128;
  int8_t* out = o->out;
  for (int32_t i = 0; i < count; ++i) out[i] = middle[x[i]];
}
