# depute_core is the executor and its kernels: no exceptions, RTTI, threads or files.
# depute_host adds what an operating system gives. libdepute exports the C API over both.

find_package(Threads REQUIRED)

function(depute_target name)
  target_include_directories(${name} PRIVATE . include)
  target_compile_options(${name} PRIVATE -Wall -Wextra -ffunction-sections -fdata-sections
                                         $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
endfunction()

file(GLOB executor_sources CONFIGURE_DEPENDS runtime/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(depute_core OBJECT ${executor_sources} ${kernel_sources})
depute_target(depute_core)
# Integers wrap, as in PyTorch. Neither errno nor traps are read, and both would stop vectorizing.
target_compile_options(depute_core PRIVATE -fno-exceptions -fno-rtti -fwrapv -fno-math-errno
                                           -fno-trapping-math)
include(kernels/simd/CMakeLists.txt OPTIONAL)

file(GLOB host_sources CONFIGURE_DEPENDS runtime/host/*.cpp)
add_library(depute_host OBJECT ${host_sources})
depute_target(depute_host)
target_compile_options(depute_host PRIVATE -fno-rtti)
target_compile_definitions(depute_host PRIVATE DEPUTE_VERSION="${PROJECT_VERSION}")

add_library(depute_static STATIC $<TARGET_OBJECTS:depute_core> $<TARGET_OBJECTS:depute_host>)
add_library(depute SHARED $<TARGET_OBJECTS:depute_core> $<TARGET_OBJECTS:depute_host>)
target_link_libraries(depute_static PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(depute PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
