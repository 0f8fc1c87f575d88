// Collects the kernel tables. Each kernels/NAME.cpp defines NAME_kernels(), and CMake lists the
// names in kernel_families.inc.
#include "runtime/kernel.hpp"

namespace depute {

#define DEPUTE_FAMILY(name) Span<const Kernel> name##_kernels();
#include "kernel_families.inc"
#undef DEPUTE_FAMILY

Span<const KernelFamily> portable_kernels() {
#define DEPUTE_FAMILY(name) name##_kernels,
  static constexpr KernelFamily kFamilies[] = {
#include "kernel_families.inc"
      [] { return Span<const Kernel>(); },  // keeps the array from being empty
  };
  return kFamilies;
}

}  // namespace depute
