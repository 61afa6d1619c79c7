# What `./dev wheel` packs: the objects of the extension and of boxwright-run, linked once more into the folder
# `portable`. So a wheel holds the very code that was tested and timed, and costs no second build.
set(BOXWRIGHT_OLD_SYSTEM "" CACHE PATH "A conda prefix with the glibc and the static libstdc++ to link a wheel against")

add_library(portable_system INTERFACE)
target_link_options(portable_system INTERFACE LINKER:--strip-all)
if(BOXWRIGHT_OLD_SYSTEM)
  file(GLOB sysroot ${BOXWRIGHT_OLD_SYSTEM}/*-conda-linux-gnu/sysroot)
  file(GLOB libstdcxx ${BOXWRIGHT_OLD_SYSTEM}/lib/gcc/*-conda-linux-gnu/*)
  # The compiler looks among the host's libraries before the sysroot's, unless it is given these folders.
  target_link_options(portable_system INTERFACE --sysroot=${sysroot} -B${sysroot}/usr/lib64 -L${sysroot}/usr/lib64
                                                -L${libstdcxx} -L${BOXWRIGHT_OLD_SYSTEM}/lib -static-libstdc++)
  target_sources(portable_system INTERFACE ${CMAKE_CURRENT_LIST_DIR}/old_glibc.cpp)
  # Before 2.34 these are not part of libc.
  target_link_libraries(portable_system INTERFACE pthread dl rt)
endif()

function(boxwright_link_like target original)
  get_target_property(libraries ${original} LINK_LIBRARIES)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${original}>)
  target_link_libraries(${target} PRIVATE ${libraries} portable_system)
  target_link_options(${target} PRIVATE $<TARGET_PROPERTY:${original},LINK_OPTIONS>)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY portable
                                             RUNTIME_OUTPUT_DIRECTORY portable)
endfunction()

if(TARGET _native)
  add_library(portable_extension MODULE EXCLUDE_FROM_ALL)
  boxwright_link_like(portable_extension _native)
  # The loader would otherwise mix parts of this libstdc++ with those of the one that PyTorch loads.
  file(CONFIGURE OUTPUT portable/exports.map CONTENT "{ global: PyInit_*; local: *; };\n")
  target_link_options(portable_extension PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/portable/exports.map)
endif()
if(TARGET boxwright-run)
  add_executable(portable_runner EXCLUDE_FROM_ALL)
  boxwright_link_like(portable_runner boxwright-run)
endif()
