cmake_minimum_required(VERSION 3.22)
project(firmware LANGUAGES C CXX ASM)

if(NOT EXISTS "${MODEL_FOLDER}/model.pte")
  message(FATAL_ERROR "Run export_model.py FOLDER, then give its full path as -DMODEL_FOLDER")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE MinSizeRel)
endif()

set(DEPUTE_SELECT_MODELS ${MODEL_FOLDER}/model.pte)
add_subdirectory(../.. depute)
add_subdirectory(../../backends/cadence cadence)
# These kernels take most of the run time, so they are optimized for speed instead of size.
target_compile_options(depute_cadence PRIVATE -O2)

add_executable(firmware.elf main.c board.c data.S)
target_compile_options(firmware.elf PRIVATE -Wall -Wextra $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
target_link_libraries(firmware.elf PRIVATE depute::depute depute_cadence)
target_link_options(firmware.elf PRIVATE -nostartfiles -T${CMAKE_CURRENT_SOURCE_DIR}/an547.ld)
set_source_files_properties(data.S PROPERTIES
  COMPILE_OPTIONS "-Xassembler;-I${MODEL_FOLDER}"
  OBJECT_DEPENDS "${MODEL_FOLDER}/model.pte;${MODEL_FOLDER}/features.bin")
