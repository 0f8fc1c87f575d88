cmake_minimum_required(VERSION 3.22)
project(depute_coreml VERSION 0.2.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

set(COREML_LIBRARY /System/Library/Frameworks/CoreML.framework/CoreML CACHE STRING
    "The library that the plugin opens at run time. Tests name a mock")

depute_add_plugin(SHARED)
target_compile_definitions(depute_coreml PRIVATE COREML_LIBRARY="${COREML_LIBRARY}")
target_link_libraries(depute_coreml PRIVATE ${CMAKE_DL_LIBS})
