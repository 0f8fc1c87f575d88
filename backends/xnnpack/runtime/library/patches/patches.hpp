// The interface to our patches of XNNPACK. No other folder includes XNNPACK's private headers.
#pragma once

#include <pthreadpool.h>

#include "depute/backend.h"

struct xnn_gemm_config;

namespace depute::xnnpack {

// Call this once, after xnn_initialize and before any operator is created.
void apply_patches();
// Call this only on a CPU with FMA3.
void install_fma3_gemm(xnn_gemm_config& config);

// The instruction sets that our own microkernels are built for. `x86_level` returns the best one
// that the CPU has and that the environment variable DEPUTE_ISA allows.
enum class X86Level { kBaseline, kAvx2, kAvx512, kAvx512Vnni };
X86Level x86_level();

// Whether the chip has in-order cores, and too few out-of-order cores for this many threads.
bool uses_in_order_cores(size_t threads);
// Whether the CPU has native fp16 arithmetic.
bool has_fp16_arithmetic();
// Whether XNNPACK has fp16 kernels for this CPU, either native or emulated.
bool has_fp16_microkernels();

// The tile width of XNNPACK's fp32 GEMM microkernel.
size_t f32_gemm_nr();
// Whether XNNPACK has an fp32 depthwise microkernel for exactly this many taps.
bool has_f32_depthwise_microkernel(uint64_t taps);

// How the thread pool runs the current operator's parallel loops.
struct LoopHints {
  // Run on one thread, because the work is too small to be worth waking others.
  bool serial = false;
  // Flush subnormal numbers to zero, because they can slow a GEMM a hundredfold.
  bool flush_subnormals = false;
  // For a GEMM: how many columns of weights fit in cache, as a multiple of NR. Otherwise 0.
  size_t column_block = 0;
};

}  // namespace depute::xnnpack

// Our definition of pthreadpool's opaque type. It makes XNNPACK's loops run on the threads of the
// host, which is the depute runtime that loaded this plugin.
struct pthreadpool {
  const depute_host* host;
  depute::xnnpack::LoopHints hints;
};
