cmake_minimum_required(VERSION 3.22)
project(depute_openvino VERSION 0.2.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

if(SKBUILD)
  # Locate the package without importing it, since importing it would start its telemetry.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
                  "import importlib.util as u; print(*u.find_spec('openvino').submodule_search_locations)"
                  OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
# Only the headers are needed, which are the same on every platform.
find_path(OPENVINO_HEADERS openvino/c/ov_core.h REQUIRED NO_CACHE
          HINTS ${package}/include $ENV{INTEL_OPENVINO_DIR}/runtime/include ${OpenVINO_DIR}/../include)

depute_add_plugin(SHARED)
target_include_directories(depute_openvino SYSTEM PRIVATE ${OPENVINO_HEADERS})
target_link_libraries(depute_openvino PRIVATE ${CMAKE_DL_LIBS})
