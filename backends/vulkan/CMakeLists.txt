cmake_minimum_required(VERSION 3.22)
project(depute_vulkan VERSION 0.1.0 LANGUAGES CXX)

option(DEPUTE_WERROR "Treat warnings as errors" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE MinSizeRel)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_path(VULKAN_HEADERS vulkan/vulkan.h HINTS $ENV{VULKAN_SDK}/include)
find_program(GLSLANG NAMES glslangValidator glslang HINTS $ENV{VULKAN_SDK}/bin)
if(NOT VULKAN_HEADERS OR NOT GLSLANG)
  message(FATAL_ERROR "Building needs Vulkan's headers and glslangValidator. On Debian, install "
                      "libvulkan-dev and glslang-tools; elsewhere, set VULKAN_SDK to the SDK.")
endif()

# Each shader is compiled twice, since one that writes fp16 needs a feature that some devices lack.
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

# A source distribution carries depute's two headers. A checkout has them in the core.
set(depute_headers ${CMAKE_CURRENT_SOURCE_DIR}/include)
if(NOT EXISTS ${depute_headers}/depute/backend.h)
  set(depute_headers ${CMAKE_CURRENT_SOURCE_DIR}/../../core/include)
endif()

file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(depute_vulkan SHARED ${sources} ${compiled})
set_target_properties(depute_vulkan PROPERTIES SUFFIX .so UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(depute_vulkan PRIVATE ${depute_headers} ${VULKAN_HEADERS}
                           ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(depute_vulkan PRIVATE DEPUTE_VULKAN_VERSION="${PROJECT_VERSION}")
target_compile_options(depute_vulkan PRIVATE -Os -Wall -Wextra $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
target_link_libraries(depute_vulkan PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS depute_vulkan LIBRARY DESTINATION depute_vulkan)
