// fp32 matrix kernels for x86 CPUs that have FMA but not AVX-512.
//
// XNNPACK's load five rows before they multiply, which takes 17 of the 16 registers. GCC then keeps
// a sum in memory, and they run at 40% of the peak. These read the same packed weights.
#include "tuning.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#include <xnnpack/config.h>

#include <algorithm>
#include <cstring>

#define FMA3 __attribute__((target("avx,fma")))
#define FMA3_INLINE __attribute__((target("avx,fma"), always_inline)) inline
#define UNROLLED _Pragma("GCC unroll 6")

namespace depute::xnnpack {
namespace {

constexpr size_t kRows = 6, kColumns = 16;

template <class T>
T* offset(T* pointer, size_t bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

// The sums for `Rows` rows and 16 columns. Packed weights are 16 biases, then 16 for each term.
template <size_t Rows>
struct Tile {
  __m256 sums[Rows][2];

  FMA3_INLINE explicit Tile(const float*& weights) {
    UNROLLED for (size_t r = 0; r < Rows; ++r) {
      sums[r][0] = _mm256_loadu_ps(weights);
      sums[r][1] = _mm256_loadu_ps(weights + 8);
    }
    weights += kColumns;
  }

  FMA3_INLINE void add(const float* const (&rows)[Rows], size_t depth, const float*& weights) {
    size_t k = 0;
    do {
      const __m256 left = _mm256_loadu_ps(weights), right = _mm256_loadu_ps(weights + 8);
      __builtin_prefetch(weights + 16 * kColumns);
      weights += kColumns;
      UNROLLED for (size_t r = 0; r < Rows; ++r) {
        const __m256 x = _mm256_set1_ps(rows[r][k]);
        sums[r][0] = _mm256_fmadd_ps(x, left, sums[r][0]);
        sums[r][1] = _mm256_fmadd_ps(x, right, sums[r][1]);
      }
    } while (++k != depth);
  }

  FMA3_INLINE void store(float* out, size_t stride, size_t columns,
                         const xnn_f32_minmax_params* range) const {
    alignas(32) static constexpr int32_t kMask[2 * kColumns] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                                -1, -1, -1, -1, -1, -1, -1, -1};
    const __m256 low = _mm256_set1_ps(range->scalar.min), high = _mm256_set1_ps(range->scalar.max);
    UNROLLED for (size_t r = 0; r < Rows; ++r) {
      UNROLLED for (size_t half = 0; half < 2; ++half) {
        // With the sum second, NaN is kept.
        const __m256 y = _mm256_min_ps(high, _mm256_max_ps(low, sums[r][half]));
        float* to = offset(out, r * stride) + 8 * half;
        if (columns >= 8 * half + 8) {
          _mm256_storeu_ps(to, y);
        } else if (columns > 8 * half) {
          const int32_t* mask = kMask + kColumns - columns + 8 * half;
          _mm256_maskstore_ps(to, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(mask)), y);
        }
      }
    }
  }
};

// The last few rows of a matrix go to a smaller instance.
template <size_t Rows>
FMA3 void gemm(size_t rows, size_t columns, size_t depth_bytes, const float* in, size_t in_stride,
               const float* weights, float* out, size_t out_stride, size_t tile_stride,
               const xnn_f32_minmax_params* range) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return gemm<Rows - 1>(rows, columns, depth_bytes, in, in_stride, weights, out, out_stride,
                            tile_stride, range);
    }
  }
  const float* starts[Rows];
  UNROLLED for (size_t r = 0; r < Rows; ++r) starts[r] = offset(in, r * in_stride);
  for (size_t done = 0; done < columns; done += kColumns, out = offset(out, tile_stride)) {
    Tile<Rows> tile(weights);
    tile.add(starts, depth_bytes / sizeof(float), weights);
    tile.store(out, out_stride, columns - done, range);
  }
}

// For each tap of a convolution, `taps` has kRows pointers: to a pixel, or to `zeros` for padding.
template <size_t Rows>
FMA3 void indirect_gemm(size_t rows, size_t columns, size_t depth_bytes, size_t taps_bytes,
                        const float** taps, const float* weights, float* out, size_t out_stride,
                        size_t tile_stride, size_t in_offset, const float* zeros,
                        const xnn_f32_minmax_params* range) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return indirect_gemm<Rows - 1>(rows, columns, depth_bytes, taps_bytes, taps, weights, out,
                                     out_stride, tile_stride, in_offset, zeros, range);
    }
  }
  for (size_t done = 0; done < columns; done += kColumns, out = offset(out, tile_stride)) {
    Tile<Rows> tile(weights);
    for (const float** tap = taps; tap != offset(taps, taps_bytes); tap += kRows) {
      const float* starts[Rows];
      UNROLLED for (size_t r = 0; r < Rows; ++r) {
        starts[r] = offset(tap[r], tap[r] == zeros ? 0 : in_offset);
      }
      tile.add(starts, depth_bytes / sizeof(float), weights);
    }
    tile.store(out, out_stride, columns - done, range);
  }
}

}  // namespace

void install_kernels() {
  // XNNPACK fills this table once, and reads it whenever it creates an operator.
  auto& config = const_cast<xnn_gemm_config&>(*xnn_init_f32_gemm_config());
  if (!xnn_init_hardware_config()->use_x86_fma3 || config.mr != 5 || config.nr != kColumns) return;
  config.mr = kRows;
  config.minmax = {};
  config.minmax.gemm[kRows - 1] =
      xnn_init_hmp_gemm_ukernel(reinterpret_cast<xnn_gemm_ukernel_fn>(gemm<kRows>));
  config.minmax.igemm[kRows - 1] =
      xnn_init_hmp_igemm_ukernel(reinterpret_cast<xnn_igemm_ukernel_fn>(indirect_gemm<kRows>));
}

}  // namespace depute::xnnpack
#else
void depute::xnnpack::install_kernels() {}
#endif
