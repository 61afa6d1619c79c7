# Builds for finding faults, with Clang.
set(BOXWRIGHT_SANITIZE "" CACHE STRING "address (with undefined behaviour) or thread")
option(BOXWRIGHT_FUZZER "With the address sanitizer, also build for libFuzzer" OFF)
set(BOXWRIGHT_COLD_FLAGS "")  # For all but the kernels and the runtime.

if(BOXWRIGHT_SANITIZE STREQUAL "address")
  # The checks of dynamic types would add much to the build's time, and the code casts no classes.
  set(flags -fsanitize=address,undefined -fno-sanitize=vptr,function)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  if(BOXWRIGHT_FUZZER)
    # It is steered by the paths that it finds through the compiler. In kernels, counting them only costs time.
    set(BOXWRIGHT_COLD_FLAGS -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  else()
    set(BOXWRIGHT_COLD_FLAGS -O0)  # Optimising the checks takes longer than it saves in one run of the tests.
  endif()
elseif(BOXWRIGHT_SANITIZE STREQUAL "thread")
  set(flags -fsanitize=thread)
elseif(BOXWRIGHT_SANITIZE)
  message(FATAL_ERROR "BOXWRIGHT_SANITIZE: expected address or thread, but got '${BOXWRIGHT_SANITIZE}'")
endif()

if(BOXWRIGHT_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(${flags})
  add_link_options(${flags})
endif()

if(BOXWRIGHT_SANITIZE STREQUAL "address")
  # Unrolled for three instruction sets, a kernel with checks written into it takes minutes to compile. So its accesses
  # are checked by calls, and its pointers only by those.
  set(lean "-mllvm -asan-instrumentation-with-call-threshold=0 -fno-sanitize-address-use-after-scope")
  file(GLOB_RECURSE kernels ${PROJECT_SOURCE_DIR}/src/cpu/*.cpp)
  foreach(kernel ${kernels})
    boxwright_is_vectorised(is_vectorised ${kernel})
    if(is_vectorised)
      set_source_files_properties(${kernel} PROPERTIES COMPILE_FLAGS
                                  "${lean} -fno-sanitize=null,alignment,pointer-overflow,object-size")
    endif()
  endforeach()
endif()
