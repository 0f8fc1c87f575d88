/* The sliding-window loop that convolutions and pools share, and the pooling kernels. */
#include "kernels.h"

void cadence_each_window(const Instruction* op, const Operands* o, Visit* visit) {
  const Window* w = &op->window;
  int8_t* out = o->out;
  for (int32_t n = 0; n < w->batch; ++n) {
    const int8_t* image = o->x + n * w->in_height * w->in_width * w->in_channels;
    for (int32_t y = 0; y < w->out_height; ++y) {
      const int32_t top = y * w->stride_y - w->pad_top;
      const Taps rows = taps_at(top, w->height, w->dilation_y, w->in_height);
      for (int32_t x = 0; x < w->out_width; ++x, out += w->out_channels) {
        const int32_t left = x * w->stride_x - w->pad_left;
        visit(op, o, image, rows, taps_at(left, w->width, w->dilation_x, w->in_width), out);
      }
    }
  }
}

static void max_window(const Instruction* op, const Operands* o, const int8_t* image, Taps rows,
                       Taps columns, int8_t* out) {
  const Window* w = &op->window;
  const int32_t channels = w->in_channels;
  (void)o;
  for (int32_t c = 0; c < channels; ++c) out[c] = (int8_t)op->low;
  for (int32_t row = rows.first; row < rows.end; ++row) {
    for (int32_t column = columns.first; column < columns.end; ++column) {
      const int8_t* in = pixel_at(w, image, rows, row, columns, column);
      for (int32_t c = 0; c < channels; ++c) out[c] = (int8_t)max32(out[c], in[c]);
    }
  }
  for (int32_t c = 0; c < channels; ++c) out[c] = (int8_t)min32(out[c], op->high);
}

void cadence_max_pool(const Instruction* op, const Operands* o) {
  cadence_each_window(op, o, max_window);
}

static int32_t divisor_of(const Window* w, Taps rows, Taps columns) {
  if (w->divisor == DIVISOR_FIXED) return 1;
  if (w->divisor == DIVISOR_WITHOUT_PADDING) {
    return (rows.end - rows.first) * (columns.end - columns.first);
  }
  /* With ceil_mode, a window can reach past the padding too. */
  return max32(min32(w->height, w->in_height + w->pad_top - rows.origin), 0) *
         max32(min32(w->width, w->in_width + w->pad_left - columns.origin), 0);
}

static void average(const Instruction* op, const Operands* o, const int8_t* image, Taps rows,
                    Taps columns, int8_t* out) {
  const Window* w = &op->window;
  const Factor factor = ((const Factor*)o->table)[max32(divisor_of(w, rows, columns), 1) - 1];
  for (int32_t channel = 0; channel < w->in_channels; ++channel) {
    int32_t sum = 0;
    for (int32_t row = rows.first; row < rows.end; ++row) {
      for (int32_t column = columns.first; column < columns.end; ++column) {
        sum += pixel_at(w, image, rows, row, columns, column)[channel] - op->x_zero;
      }
    }
    out[channel] = requantize(op, sum, factor);
  }
}

void cadence_avg_pool(const Instruction* op, const Operands* o) {
  cadence_each_window(op, o, average);
}
