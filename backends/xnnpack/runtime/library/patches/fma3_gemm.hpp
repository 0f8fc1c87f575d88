// 6x16 fp32 GEMM and indirect GEMM microkernels that replace XNNPACK's 5x16 on x86 CPUs with FMA3
// but no AVX-512. The build compiles this file on its own, with AVX and FMA enabled.
//
// XNNPACK's microkernels broadcast five rows before they multiply, which needs 17 registers out of
// 16. GCC spills an accumulator, so they reach only 40% of peak. The replacements read the same
// packed weights.
#define DEPUTE_VECTOR_BYTES 32

#include <xnnpack/config.h>

#include "depute/simd/gemm.hpp"
#include "patches.hpp"

namespace depute::xnnpack {
namespace {

using namespace simd;
constexpr size_t kColumns = kNR<float>;

template <class T>
T* offset(T* pointer, size_t bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

// The sums of `Rows` rows and 16 columns. Packed weights are 16 biases, then 16 weights for each k.
template <size_t Rows>
struct Tile {
  Vector<float> sums[Rows][kNRVectors];

  DEPUTE_INLINE explicit Tile(const float*& weights) {
    each_in_tile(sums, [&](auto& sum, int, int j) { sum = load(weights + j); });
    weights += kColumns;
  }

  DEPUTE_INLINE void add(const float* const (&rows)[Rows], size_t k_size, const float*& weights) {
    size_t k = 0;
    do {
      __builtin_prefetch(weights + 16 * kColumns);
      gemm_update(sums, [&](int i) { return rows[i][k]; }, weights);
      weights += kColumns;
    } while (++k != k_size);
  }

  DEPUTE_INLINE void write(float* out, size_t stride, int64_t columns,
                           const xnn_f32_minmax_params* range) {
    const Vector<float> low = splat(range->scalar.min), high = splat(range->scalar.max);
    each_in_tile(sums, [&](auto sum, int i, int j) __attribute__((always_inline)) {
      // With the sum as the second operand, NaN passes through the clamp.
      if (j < columns) store(offset(out, i * stride) + j, min(high, max(low, sum)), columns - j);
    });
  }
};

// A call with fewer rows than `Rows` goes on to the instantiation for that many rows.
template <size_t Rows>
void gemm(size_t rows, size_t columns, size_t k_bytes, const float* in, size_t in_stride,
          const float* weights, float* out, size_t out_stride, size_t tile_stride,
          const xnn_f32_minmax_params* range) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return gemm<Rows - 1>(rows, columns, k_bytes, in, in_stride, weights, out, out_stride,
                            tile_stride, range);
    }
  }
  const float* starts[Rows];
  for (size_t r = 0; r < Rows; ++r) starts[r] = offset(in, r * in_stride);
  for (size_t done = 0; done < columns; done += kColumns, out = offset(out, tile_stride)) {
    Tile<Rows> tile(weights);
    tile.add(starts, k_bytes / sizeof(float), weights);
    tile.write(out, out_stride, columns - done, range);
  }
}

// For each tap of a convolution, `taps` has kMR pointers: to a pixel, or to `zeros` for padding.
template <size_t Rows>
void indirect_gemm(size_t rows, size_t columns, size_t k_bytes, size_t taps_bytes,
                   const float** taps, const float* weights, float* out, size_t out_stride,
                   size_t tile_stride, size_t in_offset, const float* zeros,
                   const xnn_f32_minmax_params* range) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return indirect_gemm<Rows - 1>(rows, columns, k_bytes, taps_bytes, taps, weights, out,
                                     out_stride, tile_stride, in_offset, zeros, range);
    }
  }
  for (size_t done = 0; done < columns; done += kColumns, out = offset(out, tile_stride)) {
    Tile<Rows> tile(weights);
    for (const float** tap = taps; tap != offset(taps, taps_bytes); tap += kMR) {
      const float* starts[Rows];
      DEPUTE_UNROLL
      for (size_t r = 0; r < Rows; ++r) starts[r] = offset(tap[r], tap[r] == zeros ? 0 : in_offset);
      tile.add(starts, k_bytes / sizeof(float), weights);
    }
    tile.write(out, out_stride, columns - done, range);
  }
}

}  // namespace

void install_fma3_gemm(xnn_gemm_config& config) {
  config.mr = kMR;
  config.minmax = {};
  config.minmax.gemm[kMR - 1] =
      xnn_init_hmp_gemm_ukernel(reinterpret_cast<xnn_gemm_ukernel_fn>(gemm<kMR>));
  config.minmax.igemm[kMR - 1] =
      xnn_init_hmp_igemm_ukernel(reinterpret_cast<xnn_igemm_ukernel_fn>(indirect_gemm<kMR>));
}

}  // namespace depute::xnnpack
