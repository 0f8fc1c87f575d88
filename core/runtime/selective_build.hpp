// Says which kernels and dtypes this build has. A selective build (core/selective.cmake) saves
// space by including only those listed in the generated selected.inc. Any other build has them all.
#pragma once

#include <initializer_list>
#include <string_view>

#include "runtime/value.hpp"

#ifdef DEPUTE_SELECTIVE
#include "selected.inc"
#endif

namespace depute {

constexpr bool has_kernel([[maybe_unused]] std::string_view name) {
#ifdef DEPUTE_SELECTED_OPS
  for (std::string_view selected : {DEPUTE_SELECTED_OPS}) {
    if (selected == name) return true;
  }
  return false;
#else
  return true;
#endif
}

// Whether a file may hold tensors of this dtype.
constexpr bool has_dtype([[maybe_unused]] DType dtype) {
#ifdef DEPUTE_SELECTED_DTYPES
  for (depute_dtype selected : std::initializer_list<depute_dtype>{DEPUTE_SELECTED_DTYPES}) {
    if (selected == static_cast<depute_dtype>(dtype)) return true;
  }
  return false;
#else
  return true;
#endif
}

#ifdef DEPUTE_SELECTIVE
constexpr const char* kIfKernelIsMissing = "or add the file to this build's DEPUTE_SELECT_MODELS";
#else
constexpr const char* kIfKernelIsMissing = "or upgrade depute";
#endif

}  // namespace depute
