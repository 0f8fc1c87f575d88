cmake_minimum_required(VERSION 3.22)
project(depute_xnnpack VERSION 0.2.0 LANGUAGES C CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

find_package(Python REQUIRED COMPONENTS Interpreter)
include(third_party/xnnpack.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS runtime/*.cpp)
depute_add_plugin(SHARED ${sources})
set_target_properties(depute_xnnpack PROPERTIES UNITY_BUILD_BATCH_SIZE 7)
target_include_directories(depute_xnnpack PRIVATE runtime)

# Compiles a header for one instruction set, whose flags follow the header's name.
function(compile_for level header)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/isa_${level}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#define DEPUTE_LEVEL ${level}\n#include \"${header}\"\n")
  set_source_files_properties(
    ${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                         COMPILE_OPTIONS "-O2;-ffp-contract=fast;-fno-strict-aliasing;${ARGN}")
  target_sources(depute_xnnpack PRIVATE ${source})
endfunction()
# On Arm, GCC's first scheduling pass moves loads so early that the microkernels spill.
compile_for(baseline kernels/micro/table.hpp $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm")
  if(NOT DEPUTE_ZIG) # Zig takes -mtune as permission to use all of that processor's instructions.
    set(tune_avx2 -mtune=haswell)
    set(tune_avx512 -mtune=skylake-avx512)
  endif()
  compile_for(fma3 library/patches/fma3_gemm.hpp -mavx -mfma)
  compile_for(avx2 kernels/micro/table.hpp -mavx2 -mfma -mbmi ${tune_avx2})
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mbmi ${tune_avx512})
  compile_for(avx512 kernels/micro/table.hpp ${avx512})
  compile_for(vnni kernels/micro/table.hpp ${avx512} -mavx512vnni)
endif()

target_compile_options(depute_xnnpack PRIVATE -fno-math-errno -fno-trapping-math
                                              -ffunction-sections -fdata-sections)
target_link_libraries(depute_xnnpack PRIVATE xnnpack)
# Hide our XNNPACK and pthreadpool symbols, which would clash with PyTorch's copies. A DLL exports
# only what it marks.
if(APPLE)
  file(CONFIGURE OUTPUT exports.txt CONTENT "_depute_*\n")
  target_link_options(depute_xnnpack PRIVATE LINKER:-dead_strip
                      LINKER:-exported_symbols_list,${CMAKE_CURRENT_BINARY_DIR}/exports.txt)
elseif(NOT WIN32)
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: depute_*; local: *; };\n")
  target_link_options(depute_xnnpack PRIVATE "LINKER:--gc-sections,--no-undefined"
                      "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
endif()

set_target_properties(depute_xnnpack PROPERTIES DEPUTE_LICENSES ${XNNPACK_PREFIX}/licenses)

if(SKBUILD)
  target_sources(depute_xnnpack PRIVATE python/trial_load.cpp)
  set_source_files_properties(python/trial_load.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  install(DIRECTORY ${XNNPACK_PREFIX}/licenses DESTINATION depute_xnnpack)
endif()
