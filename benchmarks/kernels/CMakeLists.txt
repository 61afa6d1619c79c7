file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(boxwright_kernel_benchmarks ${sources})
target_link_libraries(boxwright_kernel_benchmarks PRIVATE boxwright_cpu benchmark::benchmark)
