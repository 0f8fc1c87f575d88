#include <cpuinfo.h>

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
      MicrokernelTable table = vnni;
      table.f32 = avx512.f32;
      if (!cpuinfo_has_x86_avx512bf16()) table.bf16 = {};
      return table;
    }
#endif
    return baseline;
  }();
  return chosen;
}

}  // namespace depute::xnnpack
