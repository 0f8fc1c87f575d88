cmake_minimum_required(VERSION 3.22)
project(depute_mediatek VERSION 0.1.0 LANGUAGES CXX)

# A source distribution carries what it needs of depute. A checkout has it in the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute/detail
                      ${PROJECT_SOURCE_DIR}/../../core/include/depute/detail)
include(DeputePlugin)

depute_add_plugin(SHARED)
target_link_libraries(depute_mediatek PRIVATE ${CMAKE_DL_LIBS})
