# Builds the runtime. depute_core is the loader, the executor and the kernels, which use no
# exceptions, RTTI, threads or files. depute_host adds what needs an operating system, and libdepute
# is both together. On bare metal, runtime/board replaces depute_host.

function(depute_target name)
  target_include_directories(${name} PRIVATE . include)
  target_compile_options(${name} PRIVATE -Wall -Wextra -ffunction-sections -fdata-sections
                                         $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
endfunction()

file(GLOB executor_sources CONFIGURE_DEPENDS runtime/*.cpp runtime/loader/*.cpp
     runtime/executor/*.cpp runtime/training/optimizer.cpp kernels/support/*.cpp)
file(GLOB family_sources CONFIGURE_DEPENDS kernels/*.cpp)
set(text_by_default ON)
include(selective.cmake)
list(TRANSFORM family_sources REPLACE ".*/(.*)\\.cpp" "DEPUTE_FAMILY(\\1)" OUTPUT_VARIABLE families)
list(JOIN families "\n" families)
file(CONFIGURE OUTPUT generated/kernel_families.inc CONTENT "${families}\n")

add_library(depute_core OBJECT ${executor_sources} ${family_sources})
depute_target(depute_core)
target_include_directories(depute_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
# Integers wrap, as in PyTorch. The kernels use neither errno nor floating-point traps, and support
# for either would prevent vectorization.
target_compile_options(depute_core PRIVATE -fno-exceptions -fno-rtti -fwrapv -fno-math-errno
                                           -fno-trapping-math)
include(kernels/simd/simd.cmake OPTIONAL)

if(DEPUTE_BARE_METAL)
  file(GLOB board_sources CONFIGURE_DEPENDS runtime/api/common_calls.cpp
       runtime/api/board_calls.cpp)
  target_sources(depute_core PRIVATE ${board_sources})
  target_compile_definitions(depute_core PRIVATE DEPUTE_BARE_METAL
                                                 DEPUTE_VERSION="${PROJECT_VERSION}")
  # -Wno-psabi silences GCC's notes on the change of the Arm ABI in GCC 7.
  target_compile_options(depute_core PRIVATE -fno-threadsafe-statics
                                             $<$<CXX_COMPILER_ID:GNU>:-Wno-psabi>)
  add_library(depute STATIC $<TARGET_OBJECTS:depute_core>)
  add_library(depute::depute ALIAS depute)
  target_include_directories(depute INTERFACE include)
  target_link_options(depute INTERFACE "LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip,--gc-sections>")
  return()
endif()

# A short loop that straddles two cache lines can take twice as long, so without alignment its speed
# would depend on where the linker puts it.
target_compile_options(depute_core PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-falign-loops=32>)

find_package(Threads REQUIRED)
if(WIN32)
  set(system windows)
  add_compile_definitions(_USE_MATH_DEFINES _POSIX_THREAD_SAFE_FUNCTIONS)
else()
  set(system posix)
endif()
file(GLOB host_sources CONFIGURE_DEPENDS runtime/api/common_calls.cpp runtime/api/host_calls.cpp
     runtime/api/async_calls.cpp runtime/api/buffer_calls.cpp
     runtime/host/*.cpp runtime/host/${system}/*.cpp
     runtime/llm/*.cpp runtime/training/trainer.cpp)
add_library(depute_host OBJECT ${host_sources})
depute_target(depute_host)
target_compile_options(depute_host PRIVATE -fno-rtti)
target_compile_definitions(depute_host PRIVATE DEPUTE_VERSION="${PROJECT_VERSION}")

set(objects $<TARGET_OBJECTS:depute_core> $<TARGET_OBJECTS:depute_host>)
if(DEPUTE_TEXT OR (DEPUTE_TEXT STREQUAL "" AND text_by_default))
  include(runtime/text/libraries.cmake)
  file(GLOB_RECURSE text_sources CONFIGURE_DEPENDS runtime/text/*.cpp runtime/tasks/*.cpp)
  add_library(depute_text OBJECT ${text_sources})
  depute_target(depute_text)
  target_compile_options(depute_text PRIVATE -fno-rtti $<$<NOT:$<BOOL:${DEPUTE_SANITIZE}>>:-O2>)
  target_link_libraries(depute_text PRIVATE depute_text_libraries)
  # The JSON header takes seconds to compile, so many files share one compilation.
  set_target_properties(depute_text PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 15)
  list(APPEND objects $<TARGET_OBJECTS:depute_text> $<TARGET_OBJECTS:depute_text_libraries>)
else()
  target_sources(depute_host PRIVATE runtime/api/no_pipeline_calls.cpp)
endif()
set(depute_objects ${objects} PARENT_SCOPE)

add_library(depute_static STATIC ${objects})
add_library(depute SHARED ${objects})
add_library(depute::depute ALIAS depute)
target_link_libraries(depute_static PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(depute PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Hidden visibility alone would still export the standard library's templates.
if(WIN32)
  # These are the names that MSVC's users expect: depute.dll and depute.lib.
  set_target_properties(depute PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
elseif(APPLE)
  file(CONFIGURE OUTPUT exports.txt CONTENT "_depute_*\n")
  target_link_options(depute PRIVATE LINKER:-dead_strip
                      LINKER:-exported_symbols_list,${CMAKE_CURRENT_BINARY_DIR}/exports.txt)
else()
  set(unused_sections -Wl,--gc-sections)
  set_target_properties(depute PROPERTIES DEPUTE_EXPORTS
                                          ${CMAKE_CURRENT_SOURCE_DIR}/runtime/api/exports.map)
  # nodelete: the SIGBUS handler and the pool's threads outlive a dlclose, so their code must too.
  target_link_options(depute PRIVATE ${unused_sections} -Wl,--no-undefined -Wl,-z,nodelete
                      -Wl,--version-script=$<TARGET_PROPERTY:depute,DEPUTE_EXPORTS>)
endif()
target_include_directories(depute INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${DEPUTE_PREFIX}include>)

# depute-run and the Python module call the runtime's C++ too, which a DLL cannot share with them.
if(SKBUILD AND NOT WIN32)
  set(runtime depute)
else()
  set(runtime depute_static)
endif()
file(GLOB cli_sources CONFIGURE_DEPENDS runtime/cli/*.cpp runtime/cli/${system}/*.cpp)
option(DEPUTE_MANYLINUX "Build a wheel that auditwheel accepts" OFF)
if(DEPUTE_MANYLINUX)
  set(runner runner)
  add_executable(depute-run runtime/cli/launcher.c)
  target_link_libraries(depute-run PRIVATE ${CMAKE_DL_LIBS})
  add_library(${runner} MODULE ${cli_sources})
else()
  set(runner depute-run)
  add_executable(depute-run ${cli_sources})
endif()
depute_target(${runner})
target_link_libraries(${runner} PRIVATE ${runtime} ${unused_sections})
set_target_properties(depute-run PROPERTIES EXCLUDE_FROM_ALL $<PLATFORM_ID:iOS>)

install(TARGETS depute EXPORT depute LIBRARY DESTINATION ${DEPUTE_PREFIX}lib
        ARCHIVE DESTINATION ${DEPUTE_PREFIX}lib RUNTIME DESTINATION ${DEPUTE_PREFIX}bin)
install(DIRECTORY include/ DESTINATION ${DEPUTE_PREFIX}include)

if(SKBUILD)
  install(EXPORT depute NAMESPACE depute:: FILE depute-config.cmake
          DESTINATION depute/lib/cmake/depute)
  include(wheel.cmake)
  install(TARGETS depute-run DESTINATION ${SKBUILD_SCRIPTS_DIR})
elseif(NOT IOS)
  install(TARGETS depute-run)
endif()
