# Builds the mock, and the backend's plugin with the mock as its Core ML.
cmake_minimum_required(VERSION 3.22)
project(coreml_mock LANGUAGES CXX)

set(CMAKE_BUILD_TYPE None)
set(CMAKE_CXX_STANDARD 17)
set(DEPUTE_WERROR ON CACHE BOOL "")
set(COREML_LIBRARY ${PROJECT_BINARY_DIR}/libmock.so CACHE STRING "")
set(backend ${PROJECT_SOURCE_DIR}/../../../../backends/coreml)
add_subdirectory(${backend} plugin)

add_library(mock SHARED client.cpp core_ml.cpp foundation.cpp runtime.cpp)
set_target_properties(mock PROPERTIES UNITY_BUILD ON)
target_compile_options(mock PRIVATE -Wall -Wextra -Werror)
target_include_directories(mock PRIVATE ${backend}/runtime
                           $<TARGET_PROPERTY:depute_coreml,INTERFACE_INCLUDE_DIRECTORIES>)
