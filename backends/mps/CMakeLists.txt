cmake_minimum_required(VERSION 3.22)
project(depute_mps VERSION 0.2.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

if(NOT MLX_ROOT)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -m mlx --cmake-dir OUTPUT_VARIABLE MLX_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
# Forget the cached path, since an isolated pip build installs MLX in a new folder each time.
unset(MLX_DIR CACHE)
find_package(MLX CONFIG REQUIRED)

depute_add_plugin(SHARED)
set_target_properties(depute_mps PROPERTIES
  CXX_STANDARD 20
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../mlx/lib")
# The arithmetic is all in MLX, so more optimization would only slow the build.
target_compile_options(depute_mps PRIVATE -O1)
target_link_libraries(depute_mps PRIVATE mlx)

if(SKBUILD)
  file(GLOB license ${MLX_DIR}/../../../../mlx-*.dist-info/licenses/LICENSE)
  install(FILES ${license} DESTINATION depute_mps/licenses RENAME mlx)
endif()
