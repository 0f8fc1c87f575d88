# routines.cpp is compiled once for each instruction set; dispatch.cpp picks one at run time.

set(simd_dir ${CMAKE_CURRENT_LIST_DIR})
target_sources(depute_core PRIVATE ${simd_dir}/dispatch.cpp)

# Compiler flags are set per file, so generate a wrapper of routines.cpp for each instruction set.
function(depute_simd_level level)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/generated/routines_${level}.cpp)
  file(CONFIGURE OUTPUT ${source}
       CONTENT "#define DEPUTE_LEVEL ${level}\n#include \"kernels/simd/routines.cpp\"\n")
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;${ARGN}")
  target_sources(depute_core PRIVATE ${source})
endfunction()

# On Arm, GCC's first scheduling pass moves loads so early that the microkernel spills.
depute_simd_level(baseline -DDEPUTE_ALL_TYPES $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
option(DEPUTE_WIDE_VECTORS "Also compile for AVX2 and AVX-512" ON)
if(DEPUTE_WIDE_VECTORS AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$"
   AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm")
  if(NOT DEPUTE_ZIG) # Zig takes -mtune as permission to use all of that processor's instructions.
    set(tune_avx2 -mtune=haswell)
    set(tune_avx512 -mtune=skylake-avx512)
  endif()
  depute_simd_level(avx2 -mavx2 -mfma ${tune_avx2})
  depute_simd_level(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma ${tune_avx512})
  set_source_files_properties(${simd_dir}/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS DEPUTE_X86_LEVELS)
endif()
