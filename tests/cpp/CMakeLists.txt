find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(boxwright_tests ${sources})
target_include_directories(boxwright_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(boxwright_tests PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(boxwright_tests PRIVATE boxwright_api GTest::gtest_main)
add_test(NAME boxwright_tests COMMAND boxwright_tests)
