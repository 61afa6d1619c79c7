file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(helpers ${sources})
list(FILTER sources INCLUDE REGEX _test\\.cpp$)
list(FILTER helpers EXCLUDE REGEX _test\\.cpp$)
set(kernel_tests ${sources})
list(FILTER kernel_tests INCLUDE REGEX /tests/cpp/cpu/)
list(REMOVE_ITEM sources ${kernel_tests})
foreach(group sources helpers kernel_tests)
  boxwright_merge(${group} test_${group} ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

# Only the kernels' tests compute much themselves, in their references. A sanitizer would double the time of those, and
# what they allocate is watched all the same.
set_property(SOURCE ${kernel_tests} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>
             $<$<STREQUAL:${BOXWRIGHT_SANITIZE},address>:-fno-sanitize=all>)

add_library(boxwright_test_helpers STATIC ${helpers})
target_include_directories(boxwright_test_helpers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(boxwright_test_helpers PUBLIC $<IF:$<BOOL:${BOXWRIGHT_FUZZER}>,-O1,-O0>)
target_link_libraries(boxwright_test_helpers PUBLIC boxwright_c_api boxwright_cuda GTest::gtest)

# Of several copies of an inline function the first is linked, so those with the sanitizer's checks go first.
add_executable(boxwright_tests ${sources} ${kernel_tests})
target_link_libraries(boxwright_tests PRIVATE boxwright_test_helpers GTest::gtest_main)
add_test(NAME boxwright_tests COMMAND boxwright_tests)

# Every build of the tests compiles the fuzzer, though few can link it.
add_library(boxwright_fuzzer_main OBJECT ../fuzz/main.cpp)
target_link_libraries(boxwright_fuzzer_main PUBLIC boxwright_test_helpers)
add_dependencies(boxwright_tests boxwright_fuzzer_main)
if(BOXWRIGHT_FUZZER)
  add_executable(boxwright_fuzzer)
  target_link_libraries(boxwright_fuzzer PRIVATE boxwright_fuzzer_main)
  target_link_options(boxwright_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
