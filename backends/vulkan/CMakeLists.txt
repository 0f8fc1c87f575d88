cmake_minimum_required(VERSION 3.22)
project(depute_vulkan VERSION 0.1.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

find_path(VULKAN_HEADERS vulkan/vulkan.h HINTS $ENV{VULKAN_SDK}/include)
find_program(GLSLANG NAMES glslangValidator glslang HINTS $ENV{VULKAN_SDK}/bin)
if(NOT VULKAN_HEADERS OR NOT GLSLANG)
  message(FATAL_ERROR "Building needs Vulkan's headers and glslangValidator. On Debian, install "
                      "libvulkan-dev and glslang-tools; elsewhere, set VULKAN_SDK to the SDK.")
endif()

# Each shader is compiled twice, since writing fp16 needs a feature that some devices lack.
file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
file(GLOB shared_code CONFIGURE_DEPENDS shaders/*.glsl)
foreach(shader ${shaders})
  cmake_path(GET shader STEM name)
  foreach(result WORD HALF)
    set(header ${CMAKE_CURRENT_BINARY_DIR}/${name}_${result}.h)
    add_custom_command(OUTPUT ${header} DEPENDS ${shader} ${shared_code} VERBATIM
      COMMAND ${GLSLANG} --quiet -g0 --target-env vulkan1.1 -D${result}_RESULT
              --vn ${name}_${result} -o ${header} ${shader})
    list(APPEND compiled ${header})
    string(APPEND includes "#include \"${name}_${result}.h\"\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT spirv.h CONTENT "#include <stdint.h>\n${includes}")

depute_add_plugin(SHARED)
target_sources(depute_vulkan PRIVATE ${compiled})
target_include_directories(depute_vulkan PRIVATE ${VULKAN_HEADERS} ${CMAKE_CURRENT_BINARY_DIR}
                                                 depute_vulkan/include)
target_compile_options(depute_vulkan PRIVATE -Os)
target_link_libraries(depute_vulkan PRIVATE ${CMAKE_DL_LIBS})
