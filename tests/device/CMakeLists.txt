# The test device: one library that stands in for CUDA's driver, its runtime and NVRTC. It is written against their real
# headers, in BOXWRIGHT_CUDA_INCLUDE.
find_library(BOXWRIGHT_BOOST_CONTEXT boost_context REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# It only has to compile. A flag of its own also keeps clang-tidy from joining it to the file that defines what it declares.
set_source_files_properties(kernels_check.cpp PROPERTIES COMPILE_OPTIONS -O1)
add_library(boxwright_test_device SHARED ${sources})
target_include_directories(boxwright_test_device SYSTEM PRIVATE ${BOXWRIGHT_CUDA_INCLUDE})
target_include_directories(boxwright_test_device PRIVATE $<TARGET_PROPERTY:boxwright_cuda,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(boxwright_test_device PRIVATE boxwright_options ${BOXWRIGHT_BOOST_CONTEXT} ${CMAKE_DL_LIBS})
set_target_properties(boxwright_test_device PROPERTIES CXX_VISIBILITY_PRESET default NO_SONAME ON)
target_link_options(boxwright_test_device PRIVATE LINKER:-soname,libcuda.so.1)
