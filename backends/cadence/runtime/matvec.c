/* The int8 matrix-vector kernel, which does all the arithmetic of linear layers and of convolutions
 * other than depthwise. To use Cadence's NNLib on a HiFi DSP, replace this file with one that calls
 * xa_nn_matmul_per_chan_sym8sxasym8s_asym8s and then clamps. The weights, bias, multipliers and
 * exponents already have the layout that NNLib takes. Pass 0 as vec1_zero_bias, since the input's
 * zero point is folded into the bias. */
#include "kernels.h"

void cadence_matvec(int8_t* out, const int8_t* weights, const int8_t* x, const int32_t* bias,
                    int32_t rows, int32_t k, const int32_t* multipliers, const int32_t* exponents,
                    int32_t out_zero, int32_t low, int32_t high) {
  for (int32_t row = 0; row < rows; ++row) {
    const int8_t* in = x;
    int32_t sum = bias[row];
    for (const int8_t* end = x + (k & ~7); in < end; in += 8, weights += 8) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) sum += weights[i] * in[i];
    }
    while (in < x + k) sum += *weights++ * *in++;
    out[row] = saturate(rescale(sum, multipliers[row], exponents[row]) + out_zero, low, high);
  }
}
