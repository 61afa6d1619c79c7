find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# It reads CPython's frames as plain words. An option also keeps its private headers out of the other files' batch.
set_source_files_properties(frames.cpp PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)
# It sees the public headers, whose Tensor and Port would clash with the private ones in a batch.
set_source_files_properties(photos.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
if(BOXWRIGHT_STABLE_ABI)
  # These read the layout of CPython's own objects.
  list(FILTER sources EXCLUDE REGEX "/(frames|guard_list|guard_shortcut)\\.cpp$")
  # nanobind asks for this target, which CMake has only from 3.26 on. On Linux it holds nothing to link.
  add_library(Python::SABIModule INTERFACE IMPORTED)
  set(abi STABLE_ABI)
  set(abi_suffix -abi3)
endif()
boxwright_merge(sources bindings ${CMAKE_CURRENT_SOURCE_DIR})
# The domain keeps our exceptions apart from other extensions', since a wheel has a C++ runtime of its own.
nanobind_add_module(_native ${abi} NB_DOMAIN boxwright NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(nanobind-static${abi_suffix} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_native PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(_native PRIVATE boxwright_api boxwright_captions boxwright_cuda boxwright_quantization
                                      boxwright_records)
target_link_options(_native PRIVATE LINKER:--wrap=stderr)  # See standard_error.cpp.
target_link_options(_native PRIVATE LINKER:--wrap=PyGILState_Release,--wrap=__cxa_atexit)  # See interpreter_exit.cpp.
if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION boxwright)
endif()
