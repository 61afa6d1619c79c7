find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS arrays.cpp backends.cpp capture.cpp dict_watch.cpp execution.cpp fault_hooks.cpp
                    host_memory.cpp inspection.cpp module.cpp ops.cpp saved.cpp torch_gpu.cpp)
target_link_libraries(_native PRIVATE boxwright_api boxwright_cuda)
if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION boxwright)
endif()
