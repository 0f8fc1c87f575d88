# Configure with -DCMAKE_PREFIX_PATH=THE_UNPACKED_SDK.
cmake_minimum_required(VERSION 3.22)
project(classify LANGUAGES C CXX)
find_package(depute 0.1 REQUIRED)

add_executable(classify_c classify.c)
target_link_libraries(classify_c PRIVATE depute::static)

add_executable(classify_cpp classify.cpp)
target_compile_features(classify_cpp PRIVATE cxx_std_17)
target_link_libraries(classify_cpp PRIVATE depute::depute)
