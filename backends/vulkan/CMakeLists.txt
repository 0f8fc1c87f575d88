cmake_minimum_required(VERSION 3.22)
project(depute_vulkan VERSION 0.2.0 LANGUAGES CXX)

# An sdist has a copy of depute's public headers. A checkout uses those of the core.
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/include/depute ${PROJECT_SOURCE_DIR}/../../core/include/depute)
include(DeputePlugin)

find_path(VULKAN_HEADERS vulkan/vulkan.h HINTS $ENV{VULKAN_SDK}/include PATHS /usr/include)
find_program(GLSLANG NAMES glslangValidator glslang HINTS $ENV{VULKAN_SDK}/bin)
if(NOT VULKAN_HEADERS OR NOT GLSLANG)
  message(FATAL_ERROR "Building needs Vulkan's headers and glslangValidator. On Debian, install "
                      "libvulkan-dev and glslang-tools; elsewhere, set VULKAN_SDK to the SDK.")
endif()

include(shaders/compile.cmake)

# Only Vulkan's own headers may be seen, since a cross compiler must not find this system's others.
file(GLOB own_headers ${VULKAN_HEADERS}/vulkan ${VULKAN_HEADERS}/vk_video)
file(COPY ${own_headers} DESTINATION .)

depute_add_plugin(SHARED)
target_sources(depute_vulkan PRIVATE ${compiled})
target_include_directories(depute_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR} depute_vulkan/include)
target_compile_options(depute_vulkan PRIVATE -Os)
target_link_libraries(depute_vulkan PRIVATE ${CMAKE_DL_LIBS})
