/* Steps that make each element from one or two others. */
#include "kernels.h"

enum { INNER = CADENCE_MAX_RANK - 1 };

typedef struct {
  int32_t count, out_stride, x_stride, y_stride;
} Line;

static void each_line(const Step* step, Operands o, int dim,
                      void (*visit)(const Step*, Operands, Line)) {
  const Walk* w = &step->walk;
  const Line line = {w->sizes[dim], w->strides[OUT][dim], w->strides[X][dim], w->strides[Y][dim]};
  if (dim == INNER) {
    visit(step, o, line);
    return;
  }
  for (int32_t i = 0; i < line.count; ++i) {
    const Operands inner = {o.out + i * line.out_stride, o.x + i * line.x_stride,
                            o.y + i * line.y_stride, o.table, NULL};
    each_line(step, inner, dim + 1, visit);
  }
}

static void copy_line(const Step* step, Operands o, Line line) {
  (void)step;
  for (int32_t i = 0; i < line.count; ++i) o.out[i * line.out_stride] = o.x[i * line.x_stride];
}

/* The two multipliers are under 2^22, so the sum needs only 32 bits. */
static void add_line(const Step* step, Operands o, Line line) {
  const SumTable by = *(const SumTable*)o.table;
  const int32_t shift = (by.shift - 1) & 31, zeros = step->x_zero * by.x + step->y_zero * by.y;
  for (int32_t i = 0; i < line.count; ++i) {
    const int32_t sum = o.x[i * line.x_stride] * by.x + o.y[i * line.y_stride] * by.y - zeros;
    const int32_t steps = (((sum >> shift) + 1) >> 1) + step->out_zero;
    o.out[i * line.out_stride] = (int8_t)min32(max32(steps, step->low), step->high);
  }
}

static void multiply_line(const Step* step, Operands o, Line line) {
  for (int32_t i = 0; i < line.count; ++i) {
    const int32_t x = o.x[i * line.x_stride] - step->x_zero;
    const int32_t y = o.y[i * line.y_stride] - step->y_zero;
    o.out[i * line.out_stride] = requantize(step, x * y, *(const Factor*)o.table);
  }
}

void cadence_copy(const Step* step, const Operands* o) { each_line(step, *o, 0, copy_line); }
void cadence_add(const Step* step, const Operands* o) { each_line(step, *o, 0, add_line); }
void cadence_mul(const Step* step, const Operands* o) { each_line(step, *o, 0, multiply_line); }

void cadence_relu(const Step* step, const Operands* o) {
  const int32_t count = step->matrix.depth, low = step->low, high = step->high;
  const int8_t* x = o->x;
  int8_t* out = o->out;
  for (int32_t i = 0; i < count; ++i) out[i] = (int8_t)min32(max32(x[i], low), high);
}

void cadence_lookup(const Step* step, const Operands* o) {
  const int32_t count = step->matrix.depth;
  const int8_t *x = o->x, *middle = (const int8_t*)o->table + 128;
  int8_t* out = o->out;
  for (int32_t i = 0; i < count; ++i) out[i] = middle[x[i]];
}
