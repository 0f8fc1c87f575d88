# Builds a native plugin. Include this file after project(depute_NAME VERSION ...), and then call
# depute_add_plugin. The file selects C11, C++17 and hidden symbols for the whole project, and sets:
#
#   DEPUTE_INCLUDE_DIR  the folder that holds depute/backend.h, for targets other than the plugin
#   DEPUTE_WARNINGS     the warning flags, which include -Werror if the option DEPUTE_WERROR is on

option(DEPUTE_WERROR "Treat warnings as errors" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

get_filename_component(DEPUTE_INCLUDE_DIR ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
if(MSVC)
  set(DEPUTE_WARNINGS /W3 $<$<BOOL:${DEPUTE_WERROR}>:/WX>)
  add_compile_options(/utf-8 /permissive-)
else()
  set(DEPUTE_WARNINGS -Wall -Wextra $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
endif()

# depute_add_plugin(<SHARED|MODULE|STATIC> [source...])
#
# Adds a library target named after the project, with the macro DEPUTE_PLUGIN_VERSION set to the
# project's version. The sources default to runtime/*.c and runtime/*.cpp, and C++ gets a unity
# build. A library that is not static is installed in the Python package of the project's name.
# Its file is libdepute_NAME.so on every platform, Windows and macOS included.
function(depute_add_plugin kind)
  set(sources ${ARGN})
  if(NOT sources)
    file(GLOB sources CONFIGURE_DEPENDS runtime/*.c runtime/*.cpp)
  endif()
  add_library(${PROJECT_NAME} ${kind} ${sources})
  target_include_directories(${PROJECT_NAME} PUBLIC ${DEPUTE_INCLUDE_DIR})
  target_compile_definitions(${PROJECT_NAME} PRIVATE DEPUTE_PLUGIN_VERSION="${PROJECT_VERSION}")
  target_compile_options(${PROJECT_NAME} PRIVATE ${DEPUTE_WARNINGS})
  if(NOT kind STREQUAL STATIC)
    set_target_properties(${PROJECT_NAME} PROPERTIES PREFIX lib SUFFIX .so)
    install(TARGETS ${PROJECT_NAME} LIBRARY DESTINATION ${PROJECT_NAME}
                                    RUNTIME DESTINATION ${PROJECT_NAME}
                                    ARCHIVE COMPONENT unused EXCLUDE_FROM_ALL)
  endif()
  if(sources MATCHES "\\.cpp$")
    set_target_properties(${PROJECT_NAME} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()
