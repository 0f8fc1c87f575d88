// The traits of a GEMM that rounds fp32 operands to bfloat16 as it packs them, for AVX-512's bf16
// instructions. Two elements along K form one packed group, and the sums are fp32.
#pragma once

#include "packing.hpp"

namespace depute::xnnpack {
namespace {

// The bf16 instructions are inline assembly, so this compiles with only the AVX-512 VNNI flags.
struct Bf16Traits : F32Traits {
  using Stored = uint16_t;
  static constexpr int64_t kKR = 2;

  static DEPUTE_INLINE Groups load_weights(const float* from, int64_t count) {
    const Floats low = load(from, count),
                 high = load(from + kWidth, max(count - kWidth, int64_t{0}));
    Groups rounded;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(low), "v"(high));
    return rounded;
  }
  static DEPUTE_INLINE void copy(const float* from, Stored* to) {
    store(to, Vector<Stored>(load_weights(from, kKR * kWidth)));
  }
  static DEPUTE_INLINE Floats accumulate(Floats sum, Groups x, Groups weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
};

}  // namespace
}  // namespace depute::xnnpack
