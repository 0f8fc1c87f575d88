/* Linear layers, matrix products and convolutions. */
#include "kernels.h"

/* `count` of a layer's `channels`, from `first` on. */
static void apply_weights(const Step* step, const Operands* o, const int8_t* x, int32_t depth,
                          int32_t channels, int32_t first, int32_t count, int8_t* out) {
  const int32_t* bias = (const int32_t*)o->table + first;
  cadence_matvec(out + first, o->y + first * depth, x, bias, count, depth, bias + channels,
                 bias + 2 * channels, step->out_zero, step->low, step->high);
}

void cadence_linear(const Step* step, const Operands* o) {
  const Matrix* m = &step->matrix;
  for (int32_t row = 0; row < m->rows; ++row) {
    apply_weights(step, o, o->x + row * m->depth, m->depth, m->columns, 0, m->columns,
                  o->out + row * m->columns);
  }
}

void cadence_matmul(const Step* step, const Operands* o) {
  const Matrix m = step->matrix;
  const int32_t x_zero = step->x_zero, y_zero = step->y_zero;
  const int8_t* x = o->x;
  int8_t* out = o->out;
  for (int32_t matrix = 0; matrix < m.batch; ++matrix) {
    for (int32_t row = 0; row < m.rows; ++row, x += m.depth) {
      const int8_t* y = o->y + matrix * m.columns * m.depth;
      for (int32_t column = 0; column < m.columns; ++column, y += m.depth) {
        int32_t sum = 0;
        for (int32_t i = 0; i < m.depth; ++i) sum += (x[i] - x_zero) * (y[i] - y_zero);
        *out++ = requantize(step, sum, *(const Factor*)o->table);
      }
    }
  }
}

/* Gathers one patch at a time. Padding is the zero point, which the bias cancels. */
static void convolve(const Step* step, const Operands* o, const int8_t* image, Taps rows,
                     Taps columns, int8_t* out) {
  const Window* w = &step->window;
  const int32_t inputs = w->in_channels / w->groups, outputs = w->out_channels / w->groups;
  for (int32_t group = 0; group < w->groups; ++group) {
    int8_t* patch = o->work;
    for (int32_t row = 0; row < w->height; ++row) {
      for (int32_t column = 0; column < w->width; ++column, patch += inputs) {
        if (row < rows.first || row >= rows.end || column < columns.first ||
            column >= columns.end) {
          for (int32_t i = 0; i < inputs; ++i) patch[i] = (int8_t)step->x_zero;
        } else {
          const int8_t* in = pixel_at(w, image, rows, row, columns, column) + group * inputs;
          for (int32_t i = 0; i < inputs; ++i) patch[i] = in[i];
        }
      }
    }
    apply_weights(step, o, o->work, (int32_t)(patch - o->work), w->out_channels, group * outputs,
                  outputs, out);
  }
}

void cadence_conv(const Step* step, const Operands* o) { cadence_each_window(step, o, convolve); }

/* The weights are [height, width, channels], and the bias does not hold the zero point. */
static void convolve_channels(const Step* step, const Operands* o, const int8_t* image, Taps rows,
                              Taps columns, int8_t* out) {
  const Window* w = &step->window;
  const int32_t channels = w->in_channels, zero = step->x_zero, across = w->dilation_x * channels;
  const int32_t *bias = o->table, count = columns.end - columns.first;
  for (int32_t channel = 0; channel < channels; ++channel) {
    int32_t sum = bias[channel];
    for (int32_t row = rows.first; count && row < rows.end; ++row) {
      const int8_t* in = pixel_at(w, image, rows, row, columns, columns.first) + channel;
      const int8_t* weights = o->y + (row * w->width + columns.first) * channels + channel;
      for (int32_t i = 0; i < count; ++i) sum += (in[i * across] - zero) * weights[i * channels];
    }
    const Factor factor = {bias[channels + channel], bias[2 * channels + channel]};
    out[channel] = requantize(step, sum, factor);
  }
}

void cadence_depthwise(const Step* step, const Operands* o) {
  cadence_each_window(step, o, convolve_channels);
}
