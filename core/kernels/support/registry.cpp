// The build lists the families: kernels/NAME.cpp defines NAME_kernels().
#include "runtime/kernel.hpp"

namespace depute {

#define DEPUTE_FAMILY(name) Span<const Kernel> name##_kernels();
#include "kernel_families.inc"
#undef DEPUTE_FAMILY

Span<const KernelFamily> portable_kernels() {
#define DEPUTE_FAMILY(name) name##_kernels,
  static constexpr KernelFamily kFamilies[] = {
#include "kernel_families.inc"
      [] { return Span<const Kernel>(); },  // a selective build may have no other
  };
  return kFamilies;
}

}  // namespace depute
