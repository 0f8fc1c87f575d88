# Builds libdepute_jni, the native half of the Java binding. The SDK includes it if jni.h is found,
# and it can also be built alone against an installed libdepute.
cmake_minimum_required(VERSION 3.22)
project(depute_jni LANGUAGES C)

if(NOT TARGET depute::depute)
  find_package(depute REQUIRED)
endif()

# The NDK has jni.h among its system headers. Elsewhere the JDK's copy serves any processor.
if(NOT ANDROID)
  find_program(JAVAC javac HINTS $ENV{JAVA_HOME}/bin)
  file(REAL_PATH ${JAVAC} javac)
  find_path(JNI_HEADERS jni.h HINTS $ENV{JAVA_HOME}/include ${javac}/../../include NO_DEFAULT_PATH)
  if(IOS OR NOT JNI_HEADERS)
    message(STATUS "There is no JDK for this platform, so the Java binding is left out")
    return()
  endif()
  string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
  include_directories(SYSTEM ${JNI_HEADERS} ${JNI_HEADERS}/${system})
endif()

add_library(depute_jni SHARED src/main/c/native.c)
set_target_properties(depute_jni PROPERTIES
  C_STANDARD 11
  C_VISIBILITY_PRESET hidden
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
target_compile_options(depute_jni PRIVATE -Wall -Wextra -Wno-unused-parameter
                                          $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
target_link_libraries(depute_jni PRIVATE depute::depute)
install(TARGETS depute_jni LIBRARY DESTINATION lib)
