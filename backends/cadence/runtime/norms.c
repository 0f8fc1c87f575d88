/* The kernels for softmax, layer norm and RMS norm, each along rows of `k` elements. */
#include "kernels.h"

/* Rounds a quantized value that has 8 extra fraction bits, adds the zero point, and clamps. */
static int8_t round_q8(const Instruction* op, int64_t q8) {
  return saturate(((q8 + 128) >> 8) + op->out_zero, op->low, op->high);
}

/* A row's maximum, and its sum of exponentials as a 31-bit mantissa times 2^(shift - 30). */
typedef struct {
  int32_t max, shift;
  uint32_t mantissa;
} ExpSum;

static ExpSum exp_sum(const SoftmaxTable* table, const int8_t* x, int32_t count) {
  ExpSum total = {-128, 0, 0};
  uint64_t sum = 0;
  for (int32_t i = 0; i < count; ++i) total.max = max32(total.max, x[i]);
  for (int32_t i = 0; i < count; ++i) sum += (uint32_t)table->exponentials[total.max - x[i]];
  for (; sum >> 31; sum >>= 1) ++total.shift;
  /* Set bit 30 so that the mantissa is never 0. With a valid table it is set already, since the
   * row's maximum contributes 2^30. */
  total.mantissa = (uint32_t)sum | 1u << 30;
  return total;
}

void cadence_softmax(const Instruction* op, const Operands* o) {
  const SoftmaxTable* table = o->table;
  const int32_t count = op->matrix.k;
  for (int32_t row = 0; row < op->matrix.rows; ++row) {
    const int8_t* x = o->x + row * count;
    const ExpSum total = exp_sum(table, x, count);
    const uint64_t scaled = (uint64_t)(uint32_t)table->output.multiplier << 30;
    const Factor share = {(int32_t)(scaled / total.mantissa), table->output.exponent - 30};
    for (int32_t i = 0; i < count; ++i) {
      /* The cast wraps only if a damaged blob makes the output overlap the input. */
      const uint8_t distance = (uint8_t)(total.max - x[i]);
      const int32_t exponential = table->exponentials[distance] >> (total.shift & 31);
      o->out[row * count + i] = requantize(op, exponential, share);
    }
  }
}

/* Returns log2 in units of 2^-24. Each squaring doubles the logarithm and yields one bit. */
static int32_t log2_of(ExpSum total) {
  int32_t logarithm = total.shift;
  for (int bit = 0; bit < 24; ++bit) {
    total.mantissa = (uint32_t)((uint64_t)total.mantissa * total.mantissa >> 30);
    const uint32_t carry = total.mantissa >> 31;
    logarithm = logarithm * 2 + (int32_t)carry;
    total.mantissa >>= carry;
  }
  return logarithm;
}

void cadence_log_softmax(const Instruction* op, const Operands* o) {
  const SoftmaxTable* table = o->table;
  const Factor in = table->input, out = table->output;
  const int32_t count = op->matrix.k;
  for (int32_t row = 0; row < op->matrix.rows; ++row) {
    const int8_t* x = o->x + row * count;
    const ExpSum total = exp_sum(table, x, count);
    const int64_t logarithm = rescale(log2_of(total), out.multiplier, out.exponent);
    for (int32_t i = 0; i < count; ++i) {
      const int64_t distance = rescale(x[i] - total.max, in.multiplier, in.exponent);
      o->out[row * count + i] = round_q8(op, distance - logarithm);
    }
  }
}

/* Returns 2^30 / sqrt(value), for a value from 1 to 2^62. */
static Factor inverse_root(uint64_t value) {
  int32_t exponent = 0;
  uint32_t root = 0;
  for (value |= 1; !(value >> 60); value <<= 2) ++exponent;
  for (uint32_t bit = 1u << 30; bit; bit >>= 1) {
    if ((uint64_t)(root | bit) * (root | bit) <= value) root |= bit;
  }
  return (Factor){(int32_t)(((1ull << 61) - 1) / root), exponent};
}

/* Computes layer norm or RMS norm. Deviations from the mean are multiplied by the row length, so
 * that the mean and the variance need no division and stay exact. */
void cadence_norm(const Instruction* op, const Operands* o) {
  const NormTable* table = o->table;
  const uint64_t epsilon = (uint64_t)table->epsilon_high << 32 | table->epsilon_low;
  const int32_t count = op->matrix.k, zero = op->x_zero;
  for (int32_t row = 0; row < op->matrix.rows; ++row) {
    const int8_t* x = o->x + row * count;
    int32_t sum = 0, squares = 0;
    for (int32_t i = 0; i < count; ++i) {
      sum += x[i] - zero;
      squares += (x[i] - zero) * (x[i] - zero);
    }
    if (op->kind == RMS_NORM) sum = 0;
    const uint64_t variance = (uint64_t)((int64_t)squares * count - (int64_t)sum * sum);
    const Factor inverse = inverse_root((variance << 16) + epsilon);
    for (int32_t i = 0; i < count; ++i) {
      /* The normalized value, in units of 2^-22. */
      const int64_t normal =
          rescale((x[i] - zero) * count - sum, inverse.multiplier, inverse.exponent);
      const Factor gain = table->items[i].gain;
      const int64_t q8 = rescale((int32_t)normal, gain.multiplier, gain.exponent);
      o->out[row * count + i] = round_q8(op, q8 + table->items[i].bias);
    }
  }
}
