cmake_minimum_required(VERSION 3.22)
project(boxwright_example LANGUAGES CXX)

if(NOT TARGET boxwright::boxwright)
  find_package(boxwright 0.1 REQUIRED)
endif()

add_executable(detect_cpp detect.cpp)
target_compile_features(detect_cpp PRIVATE cxx_std_17)
target_link_libraries(detect_cpp PRIVATE boxwright::boxwright)
