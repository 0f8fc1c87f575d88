cmake_minimum_required(VERSION 3.22)
project(depute_openvino VERSION 0.1.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

if(SKBUILD)
  # Locate the package without importing it, since importing it would start its telemetry.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
                  "import importlib.util as u; print(*u.find_spec('openvino').submodule_search_locations)"
                  OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(OpenVINO_DIR ${package}/cmake)
endif()
find_package(OpenVINO REQUIRED COMPONENTS Runtime)

depute_add_plugin(SHARED)
set_target_properties(depute_openvino PROPERTIES
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../openvino/libs")
target_compile_options(depute_openvino PRIVATE -O1)
target_link_libraries(depute_openvino PRIVATE openvino::runtime)
