cmake_minimum_required(VERSION 3.22)
project(depute_mps VERSION 0.1.0 LANGUAGES CXX)

option(DEPUTE_WERROR "Treat warnings as errors" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(NOT MLX_ROOT)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -m mlx --cmake-dir OUTPUT_VARIABLE MLX_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
# An isolated build has MLX in a new folder each time.
unset(MLX_DIR CACHE)
find_package(MLX CONFIG REQUIRED)

# A source distribution carries depute's two headers. A checkout has them in the core.
set(depute_headers ${CMAKE_CURRENT_SOURCE_DIR}/include)
if(NOT EXISTS ${depute_headers}/depute/backend.h)
  set(depute_headers ${CMAKE_CURRENT_SOURCE_DIR}/../../core/include)
endif()

file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(depute_mps SHARED ${sources})
set_target_properties(depute_mps PROPERTIES
  UNITY_BUILD ON
  SUFFIX .so
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../mlx/lib")
target_include_directories(depute_mps PRIVATE ${depute_headers})
target_compile_definitions(depute_mps PRIVATE DEPUTE_MPS_VERSION="${PROJECT_VERSION}")
# The arithmetic is all in MLX, so more optimization would only slow the build.
target_compile_options(depute_mps PRIVATE -O1 -Wall -Wextra $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
target_link_libraries(depute_mps PRIVATE mlx)

if(SKBUILD)
  install(TARGETS depute_mps LIBRARY DESTINATION depute_mps)
  file(GLOB license ${MLX_DIR}/../../../../mlx-*.dist-info/licenses/LICENSE)
  install(FILES ${license} DESTINATION depute_mps/licenses RENAME mlx)
endif()
