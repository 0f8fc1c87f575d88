# The top of the native build. pip builds it for the Python package (SKBUILD is then set); plain
# CMake builds the SDK, the bare-metal library or the sanitized tests.
cmake_minimum_required(VERSION 3.22)
project(depute VERSION 0.2.0 LANGUAGES CXX)

if(MSVC)
  message(FATAL_ERROR "The runtime's kernels need GCC or Clang. Use the preset windows-x86_64, whose "
                      "libraries a program or a plugin that MSVC compiles can use.")
endif()

option(DEPUTE_WERROR "Treat warnings as errors" OFF)
string(COMPARE EQUAL "${CMAKE_SYSTEM_NAME}" Generic has_no_system)
option(DEPUTE_BARE_METAL "Use no heap, threads or files" ${has_no_system})
set(DEPUTE_TEXT "" CACHE STRING "ON or OFF: tokenizers and tasks. Off by default in a selective build")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
if(NOT DEPUTE_BARE_METAL)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

set(DEPUTE_SANITIZE "" CACHE STRING "address (with undefined behaviour) or thread; needs clang")
if(DEPUTE_SANITIZE)
  include(tests/runtime/sanitize.cmake)
endif()

if(SKBUILD)
  # In a wheel, the headers and the library live inside the Python package.
  set(DEPUTE_PREFIX depute/)
endif()

if(NOT DEPUTE_BARE_METAL)
  enable_language(C)
endif()
add_subdirectory(core)
if(NOT SKBUILD AND NOT DEPUTE_BARE_METAL)
  add_subdirectory(sdk)
  if(DEPUTE_SANITIZE)
    add_subdirectory(tests/runtime EXCLUDE_FROM_ALL)
    add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
  endif()
endif()
