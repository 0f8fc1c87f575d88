cmake_minimum_required(VERSION 3.22)
project(application LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(depute REQUIRED)

add_executable(loading main.cpp)
target_link_libraries(loading PRIVATE depute::depute)

add_executable(linking main.cpp ../probe.c)
target_compile_definitions(linking PRIVATE LINKED)
target_link_libraries(linking PRIVATE depute::depute)
