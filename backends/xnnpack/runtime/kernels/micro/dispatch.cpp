#include "library/patches/patches.hpp"
#include "microkernels.hpp"

namespace depute::xnnpack {

const MicrokernelTable& microkernels() {
  static const MicrokernelTable chosen = []() -> MicrokernelTable {
#if defined(__x86_64__)
    const X86Level level = x86_level();
    if (level == X86Level::kAvx2) return avx2;
    if (level == X86Level::kAvx512) return avx512;
    if (level == X86Level::kAvx512Vnni) {
      return {avx512.f32, vnni.int8, vnni.int8_nonnegative,
              vnni.int4,  vnni.int5, vnni.int8_winograd};
    }
#endif
    return baseline;
  }();
  return chosen;
}

}  // namespace depute::xnnpack
