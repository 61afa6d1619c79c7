find_package(Threads REQUIRED)

# Only Highway's headers are used (src/cpu/simd/isa.cpp detects the CPU), so a built wheel does not need its library.
find_path(BOXWRIGHT_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
add_library(boxwright_highway INTERFACE)
target_include_directories(boxwright_highway SYSTEM INTERFACE ${BOXWRIGHT_HIGHWAY_INCLUDE})
