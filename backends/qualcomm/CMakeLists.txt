cmake_minimum_required(VERSION 3.22)
project(depute_qualcomm VERSION 0.2.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

depute_add_plugin(SHARED)
target_link_libraries(depute_qualcomm PRIVATE ${CMAKE_DL_LIBS})
