# depute_core is the executor and its kernels: no exceptions, RTTI, threads or files.
# depute_host adds what an operating system gives. libdepute exports the C API over both.

find_package(Threads REQUIRED)

function(depute_target name)
  target_include_directories(${name} PRIVATE . include)
  target_compile_options(${name} PRIVATE -Wall -Wextra -ffunction-sections -fdata-sections
                                         $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
endfunction()

file(GLOB executor_sources CONFIGURE_DEPENDS runtime/*.cpp kernels/support/*.cpp)
file(GLOB family_sources CONFIGURE_DEPENDS kernels/*.cpp)
list(TRANSFORM family_sources REPLACE ".*/(.*)\\.cpp" "DEPUTE_FAMILY(\\1)" OUTPUT_VARIABLE families)
list(JOIN families "\n" families)
file(CONFIGURE OUTPUT generated/kernel_families.inc CONTENT "${families}\n")

add_library(depute_core OBJECT ${executor_sources} ${family_sources})
depute_target(depute_core)
target_include_directories(depute_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
# Integers wrap, as in PyTorch. Neither errno nor traps are read, and both would stop vectorizing.
target_compile_options(depute_core PRIVATE -fno-exceptions -fno-rtti -fwrapv -fno-math-errno
                                           -fno-trapping-math)
include(kernels/simd/simd.cmake OPTIONAL)

file(GLOB host_sources CONFIGURE_DEPENDS runtime/host/*.cpp)
add_library(depute_host OBJECT ${host_sources})
depute_target(depute_host)
target_compile_options(depute_host PRIVATE -fno-rtti)
target_compile_definitions(depute_host PRIVATE DEPUTE_VERSION="${PROJECT_VERSION}")

add_library(depute_static STATIC $<TARGET_OBJECTS:depute_core> $<TARGET_OBJECTS:depute_host>)
add_library(depute SHARED $<TARGET_OBJECTS:depute_core> $<TARGET_OBJECTS:depute_host>)
target_link_libraries(depute_static PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(depute PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
