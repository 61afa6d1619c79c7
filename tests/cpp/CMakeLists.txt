file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(helpers ${sources})
list(FILTER sources INCLUDE REGEX _test\\.cpp$)
list(FILTER helpers EXCLUDE REGEX _test\\.cpp$)
boxwright_merge(sources tests ${CMAKE_CURRENT_SOURCE_DIR})
boxwright_merge(helpers test_helpers ${CMAKE_CURRENT_SOURCE_DIR})

add_library(boxwright_test_helpers STATIC ${helpers})
target_include_directories(boxwright_test_helpers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(boxwright_test_helpers PUBLIC $<$<CONFIG:Release>:-O1>)
target_link_libraries(boxwright_test_helpers PUBLIC boxwright_c_api boxwright_cuda GTest::gtest)
if(BOXWRIGHT_SANITIZE STREQUAL "address")
  # The tests' own code would double the time. What it allocates is watched all the same.
  target_compile_options(boxwright_test_helpers PUBLIC -fno-sanitize=all)
endif()

add_executable(boxwright_tests ${sources})
target_link_libraries(boxwright_tests PRIVATE boxwright_test_helpers GTest::gtest_main)
add_test(NAME boxwright_tests COMMAND boxwright_tests)

# Only the address build can link the fuzzer, but every build of the tests compiles it, and so it is linted.
add_library(boxwright_fuzzer_main OBJECT ../fuzz/main.cpp)
target_link_libraries(boxwright_fuzzer_main PUBLIC boxwright_test_helpers)
add_dependencies(boxwright_tests boxwright_fuzzer_main)
if(BOXWRIGHT_SANITIZE STREQUAL "address")
  add_executable(boxwright_fuzzer)
  target_link_libraries(boxwright_fuzzer PRIVATE boxwright_fuzzer_main)
  target_link_options(boxwright_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
