# Each target comes twice: fuzz_NAME with libFuzzer, and replay_NAME with a plain main.

add_library(fuzz_harness STATIC harness.cpp)
target_include_directories(fuzz_harness PUBLIC . ../../core ../../core/include)
target_link_libraries(fuzz_harness PUBLIC depute_static)
# As in the kernels, which may get their inline functions from here.
target_compile_options(fuzz_harness PUBLIC -fwrapv)
add_library(fuzz_replay OBJECT replay.cpp)

function(depute_fuzzer name)
  add_library(${name}_objects OBJECT ${ARGN})
  target_link_libraries(${name}_objects PUBLIC fuzz_harness)
  add_executable(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE ${name}_objects -fsanitize=fuzzer)
  add_executable(replay_${name})
  target_link_libraries(replay_${name} PRIVATE ${name}_objects fuzz_replay)
endfunction()

depute_fuzzer(program program.cpp mutator.cpp tree.cpp)
# The mutator is no part of what is tested, and would take most of the time.
set_source_files_properties(mutator.cpp tree.cpp replay.cpp PROPERTIES COMPILE_OPTIONS
                            "-O1;-fno-sanitize=all;-fno-sanitize-coverage=inline-8bit-counters,pc-table")
depute_fuzzer(cli cli.cpp ../../core/runtime/cli/npy.cpp ../../core/runtime/cli/verify.cpp)
if(TARGET depute_text)
  depute_fuzzer(text text.cpp)
  target_include_directories(text_objects SYSTEM PRIVATE
                             $<TARGET_PROPERTY:depute_text_libraries,INTERFACE_INCLUDE_DIRECTORIES>)
endif()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/backends/CMakeLists.txt)
  add_subdirectory(backends)
endif()
