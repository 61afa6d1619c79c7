# Each dependency is an installed copy if there is one, and otherwise a pinned tag fetched with git.
option(BOXWRIGHT_FETCH "Fetch the dependencies that are not installed" ON)

find_package(Threads REQUIRED)

# Sets `result` to a checkout of `repository` at `tag`, or stops with the name of the package to install.
# FetchContent would retry a dead network for minutes, and end with an error that names no remedy.
function(boxwright_fetch result repository tag debian_package)
  get_filename_component(name ${repository} NAME)
  set(checkout ${PROJECT_BINARY_DIR}/fetched/${name}-${tag})
  set(${result} ${checkout} PARENT_SCOPE)
  if(EXISTS ${checkout})
    return()
  endif()

  find_package(Git QUIET)
  if(NOT BOXWRIGHT_FETCH)
    set(reason "BOXWRIGHT_FETCH is off")
  elseif(NOT GIT_FOUND)
    set(reason "git is not installed")
  else()
    message(STATUS "Fetching ${name} ${tag}")
    set(url https://github.com/${repository}.git)
    set(ENV{GIT_TERMINAL_PROMPT} 0)
    # The short probe finds a network that drops packets, without limiting a slow download.
    execute_process(COMMAND ${GIT_EXECUTABLE} ls-remote --exit-code ${url} ${tag} TIMEOUT 15
                    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE reason)
    if(status STREQUAL "0")
      file(REMOVE_RECURSE ${checkout}.partial)
      execute_process(COMMAND ${GIT_EXECUTABLE} clone --quiet --depth 1 --branch ${tag} ${url} ${checkout}.partial
                      TIMEOUT 600 RESULT_VARIABLE status ERROR_VARIABLE reason)
    endif()
    if(status STREQUAL "0")
      file(RENAME ${checkout}.partial ${checkout})
      return()
    endif()
    string(STRIP "${reason}" reason)
    if(NOT reason)
      set(reason ${status})
    endif()
  endif()
  message(FATAL_ERROR "boxwright: ${name} is not installed, and could not be fetched (${reason}).\n"
                      "On Debian or Ubuntu: sudo apt-get install ${debian_package}")
endfunction()

# Makes the target boxwright_<name> for a library of which only the headers are used.
# An installed copy counts if it has HEADER.
function(boxwright_header_library name)
  cmake_parse_arguments(LIBRARY "" "HEADER;REPOSITORY;TAG;INCLUDE;DEBIAN" "" ${ARGN})
  string(TOUPPER BOXWRIGHT_${name}_INCLUDE installed)
  find_path(${installed} ${LIBRARY_HEADER})
  set(include ${${installed}})
  if(NOT include)
    boxwright_fetch(checkout ${LIBRARY_REPOSITORY} ${LIBRARY_TAG} ${LIBRARY_DEBIAN})
    set(include ${checkout}/${LIBRARY_INCLUDE})
  endif()
  add_library(boxwright_${name} INTERFACE)
  target_include_directories(boxwright_${name} SYSTEM INTERFACE ${include})
endfunction()

# src/cpu/simd/isa.cpp detects the CPU, so a built wheel does not need Highway's library.
# Asking for this header passes over Ubuntu 22.04's Highway, which is too old.
boxwright_header_library(highway HEADER hwy/ops/emu128-inl.h REPOSITORY google/highway TAG 1.0.3 INCLUDE .
                         DEBIAN libhwy-dev)
# This turns off Highway's own dispatch on Arm, which would compile NEON code for the optional crypto extension.
target_compile_definitions(boxwright_highway INTERFACE TOOLCHAIN_MISS_SYS_AUXV_H)

boxwright_header_library(json HEADER nlohmann/json.hpp REPOSITORY nlohmann/json TAG v3.11.2 INCLUDE include
                         DEBIAN nlohmann-json3-dev)

if(BOXWRIGHT_TESTS)
  set(BOXWRIGHT_GOOGLETEST_SOURCE "" CACHE PATH "Build GoogleTest from this folder, as a cross build must")
  set(googletest_source ${BOXWRIGHT_GOOGLETEST_SOURCE})
  if(NOT googletest_source)
    find_package(GTest QUIET)
    if(NOT GTest_FOUND)
      boxwright_fetch(googletest_source google/googletest release-1.12.1 libgtest-dev)
    endif()
  endif()
  if(googletest_source)
    set(INSTALL_GTEST OFF CACHE BOOL "")
    set(BUILD_GMOCK OFF CACHE BOOL "")
    add_subdirectory(${googletest_source} googletest EXCLUDE_FROM_ALL)
    target_compile_options(gtest PRIVATE -w)
  endif()
endif()

if(BOXWRIGHT_BENCHMARKS)
  find_package(benchmark QUIET)
  if(NOT benchmark_FOUND)
    boxwright_fetch(benchmark_source google/benchmark v1.7.1 libbenchmark-dev)
    set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
    set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
    set(BENCHMARK_ENABLE_WERROR OFF CACHE BOOL "")
    add_subdirectory(${benchmark_source} google-benchmark EXCLUDE_FROM_ALL)
  endif()
endif()
