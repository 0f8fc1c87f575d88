cmake_minimum_required(VERSION 3.22)
project(recording LANGUAGES C CXX ASM)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../../../..)
set(board ${root}/examples/firmware)
set(DEPUTE_SELECT_MODELS ${CMAKE_BINARY_DIR}/model.pte)
add_subdirectory(${root} depute)

add_library(ethosu_core_driver STATIC driver.c)
target_include_directories(ethosu_core_driver PUBLIC . ${board})
add_subdirectory(${DEVICE_DIR} ethos_u)

add_executable(app.elf app.c ${board}/board.c ${board}/data.S)
target_link_libraries(app.elf PRIVATE depute_ethos_u)
target_link_options(app.elf PRIVATE -nostartfiles -T${board}/an547.ld)
