#include "kernels.h"

/* Computes output channels `first` to `first + count - 1` for the input vector `x`. The layer has
 * `channels` output channels in all. */
static void apply_weights(const Instruction* op, const Operands* o, const int8_t* x, int32_t k,
                          int32_t channels, int32_t first, int32_t count, int8_t* out) {
  const int32_t* bias = (const int32_t*)o->table + first;
  cadence_matvec(out + first, o->y + first * k, x, bias, count, k, bias + channels,
                 bias + 2 * channels, op->out_zero, op->low, op->high);
}

void cadence_linear(const Instruction* op, const Operands* o) {
  const Matrix* m = &op->matrix;
  for (int32_t row = 0; row < m->rows; ++row) {
    apply_weights(op, o, o->x + row * m->k, m->k, m->columns, 0, m->columns,
                  o->out + row * m->columns);
  }
}

void cadence_matmul(const Instruction* op, const Operands* o) {
  const Matrix m = op->matrix;
  const int32_t x_zero = op->x_zero, y_zero = op->y_zero;
  const int8_t* x = o->x;
  int8_t* out = o->out;
  for (int32_t matrix = 0; matrix < m.batch; ++matrix) {
    for (int32_t row = 0; row < m.rows; ++row, x += m.k) {
      const int8_t* y = o->y + matrix * m.columns * m.k;
      for (int32_t column = 0; column < m.columns; ++column, y += m.k) {
        int32_t sum = 0;
        for (int32_t i = 0; i < m.k; ++i) sum += (x[i] - x_zero) * (y[i] - y_zero);
        *out++ = requantize(op, sum, *(const Factor*)o->table);
      }
    }
  }
}

/* Does im2col for one output pixel, then a matvec. Padding is filled with the input's zero point,
 * which the bias cancels. */
static void convolve(const Instruction* op, const Operands* o, const int8_t* image, Taps rows,
                     Taps columns, int8_t* out) {
  const Window* w = &op->window;
  const int32_t inputs = w->in_channels / w->groups, outputs = w->out_channels / w->groups;
  for (int32_t group = 0; group < w->groups; ++group) {
    int8_t* patch = o->scratch;
    for (int32_t row = 0; row < w->height; ++row) {
      for (int32_t column = 0; column < w->width; ++column, patch += inputs) {
        if (row < rows.first || row >= rows.end || column < columns.first ||
            column >= columns.end) {
          for (int32_t i = 0; i < inputs; ++i) patch[i] = (int8_t)op->x_zero;
        } else {
          const int8_t* in = pixel_at(w, image, rows, row, columns, column) + group * inputs;
          for (int32_t i = 0; i < inputs; ++i) patch[i] = in[i];
        }
      }
    }
    apply_weights(op, o, o->scratch, (int32_t)(patch - o->scratch), w->out_channels,
                  group * outputs, outputs, out);
  }
}

void cadence_conv(const Instruction* op, const Operands* o) {
  cadence_each_window(op, o, convolve);
}

/* Computes one output pixel of a depthwise convolution. The weights are [height, width, channels].
 * Unlike in `convolve`, the input's zero point is not folded into the bias. */
static void convolve_channels(const Instruction* op, const Operands* o, const int8_t* image,
                              Taps rows, Taps columns, int8_t* out) {
  const Window* w = &op->window;
  const int32_t channels = w->in_channels, zero = op->x_zero, across = w->dilation_x * channels;
  const int32_t *bias = o->table, count = columns.end - columns.first;
  for (int32_t channel = 0; channel < channels; ++channel) {
    int32_t sum = bias[channel];
    for (int32_t row = rows.first; count && row < rows.end; ++row) {
      const int8_t* in = pixel_at(w, image, rows, row, columns, columns.first) + channel;
      const int8_t* weights = o->y + (row * w->width + columns.first) * channels + channel;
      for (int32_t i = 0; i < count; ++i) sum += (in[i * across] - zero) * weights[i * channels];
    }
    const Factor factor = {bias[channels + channel], bias[2 * channels + channel]};
    out[channel] = requantize(op, sum, factor);
  }
}

void cadence_depthwise(const Instruction* op, const Operands* o) {
  cadence_each_window(op, o, convolve_channels);
}
