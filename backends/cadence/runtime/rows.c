/* Softmax and the norms, each along rows of `depth` elements. */
#include "kernels.h"

/* Results are kept in 256ths of a step until their last rounding. */
static int8_t from_fine_steps(const Step* step, int64_t fine) {
  return saturate(((fine + 128) >> 8) + step->out_zero, step->low, step->high);
}

/* A row's sum of exponentials, as mantissa * 2^(shift - 30). The mantissa has 31 bits. */
typedef struct {
  int32_t largest, shift;
  uint32_t mantissa;
} Total;

static Total total_of(const SoftmaxTable* table, const int8_t* x, int32_t count) {
  Total total = {-128, 0, 0};
  uint64_t sum = 0;
  for (int32_t i = 0; i < count; ++i) total.largest = max32(total.largest, x[i]);
  for (int32_t i = 0; i < count; ++i) sum += (uint32_t)table->exponentials[total.largest - x[i]];
  for (; sum >> 31; sum >>= 1) ++total.shift;
  /* The largest element alone gives this bit, unless the table is damaged. */
  total.mantissa = (uint32_t)sum | 1u << 30;
  return total;
}

void cadence_softmax(const Step* step, const Operands* o) {
  const SoftmaxTable* table = o->table;
  const int32_t count = step->matrix.depth;
  for (int32_t row = 0; row < step->matrix.rows; ++row) {
    const int8_t* x = o->x + row * count;
    const Total total = total_of(table, x, count);
    const uint64_t scaled = (uint64_t)(uint32_t)table->output.multiplier << 30;
    const Factor share = {(int32_t)(scaled / total.mantissa), table->output.exponent - 30};
    for (int32_t i = 0; i < count; ++i) {
      /* It wraps only if a damaged step writes over inputs that it has yet to read. */
      const uint8_t distance = (uint8_t)(total.largest - x[i]);
      const int32_t exponential = table->exponentials[distance] >> (total.shift & 31);
      o->out[row * count + i] = requantize(step, exponential, share);
    }
  }
}

/* In units of 2^-24. Each squaring doubles the logarithm, and so shows its next bit. */
static int32_t log2_of(Total total) {
  int32_t logarithm = total.shift;
  for (int bit = 0; bit < 24; ++bit) {
    total.mantissa = (uint32_t)((uint64_t)total.mantissa * total.mantissa >> 30);
    const uint32_t carry = total.mantissa >> 31;
    logarithm = logarithm * 2 + (int32_t)carry;
    total.mantissa >>= carry;
  }
  return logarithm;
}

void cadence_log_softmax(const Step* step, const Operands* o) {
  const SoftmaxTable* table = o->table;
  const Factor in = table->input, out = table->output;
  const int32_t count = step->matrix.depth;
  for (int32_t row = 0; row < step->matrix.rows; ++row) {
    const int8_t* x = o->x + row * count;
    const Total total = total_of(table, x, count);
    const int64_t logarithm = rescale(log2_of(total), out.multiplier, out.exponent);
    for (int32_t i = 0; i < count; ++i) {
      const int64_t distance = rescale(x[i] - total.largest, in.multiplier, in.exponent);
      o->out[row * count + i] = from_fine_steps(step, distance - logarithm);
    }
  }
}

/* 2^30 / sqrt(value), for a value from 1 to 2^62. */
static Factor inverse_root(uint64_t value) {
  int32_t exponent = 0;
  uint32_t root = 0;
  for (value |= 1; !(value >> 60); value <<= 2) ++exponent;
  for (uint32_t bit = 1u << 30; bit; bit >>= 1) {
    if ((uint64_t)(root | bit) * (root | bit) <= value) root |= bit;
  }
  return (Factor){(int32_t)(((1ull << 61) - 1) / root), exponent};
}

/* Deviations are multiplied by the count, so that the mean and the variance are exact. */
void cadence_norm(const Step* step, const Operands* o) {
  const NormTable* table = o->table;
  const uint64_t epsilon = (uint64_t)table->epsilon_high << 32 | table->epsilon_low;
  const int32_t count = step->matrix.depth, zero = step->x_zero;
  for (int32_t row = 0; row < step->matrix.rows; ++row) {
    const int8_t* x = o->x + row * count;
    int32_t sum = 0, squares = 0;
    for (int32_t i = 0; i < count; ++i) {
      sum += x[i] - zero;
      squares += (x[i] - zero) * (x[i] - zero);
    }
    if (step->kind == RMS_NORM) sum = 0;
    const uint64_t variance = (uint64_t)((int64_t)squares * count - (int64_t)sum * sum);
    const Factor inverse = inverse_root((variance << 16) + epsilon);
    for (int32_t i = 0; i < count; ++i) {
      /* In units of 2^-22. */
      const int64_t normal =
          rescale((x[i] - zero) * count - sum, inverse.multiplier, inverse.exponent);
      const Factor gain = table->items[i].gain;
      const int64_t fine = rescale((int32_t)normal, gain.multiplier, gain.exponent);
      o->out[row * count + i] = from_fine_steps(step, fine + table->items[i].bias);
    }
  }
}
