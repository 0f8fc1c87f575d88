cmake_minimum_required(VERSION 3.22)
project(depute_cadence VERSION 0.2.0 LANGUAGES C)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

# The Python package loads a shared library. An application links a static one.
if(SKBUILD)
  depute_add_plugin(MODULE)
else()
  depute_add_plugin(STATIC)
endif()
set(flags -fwrapv -ffunction-sections -fdata-sections)
target_include_directories(depute_cadence PUBLIC include)
target_compile_options(depute_cadence PRIVATE ${flags})
if(NOT SKBUILD)
  return()
endif()

# With the cross compiler, also build the kernels as an Xtensa program that QEMU can run.
find_program(XTENSA_COMPILER xtensa-lx106-elf-gcc)
if(XTENSA_COMPILER AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(program kernels.xtensa)
  file(GLOB files CONFIGURE_DEPENDS runtime/*.[ch] runtime/xtensa/*.c)
  set(sources ${files})
  list(FILTER sources EXCLUDE REGEX "(/plugin\\.c|/emulator\\.c|\\.h)$")
  add_custom_command(
    OUTPUT ${program} DEPENDS ${files} VERBATIM
    COMMAND ${XTENSA_COMPILER} -std=gnu11 -O2 ${DEPUTE_WARNINGS} ${flags} -ffreestanding -nostdlib
            -static -fno-tree-loop-distribute-patterns -Wl,--gc-sections ${sources} -lgcc -o ${program})
  add_custom_target(xtensa ALL DEPENDS ${program})
  target_compile_definitions(depute_cadence PRIVATE CADENCE_XTENSA_PROGRAM="${program}")
  target_link_libraries(depute_cadence PRIVATE ${CMAKE_DL_LIBS})
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${program} DESTINATION depute_cadence)
endif()
