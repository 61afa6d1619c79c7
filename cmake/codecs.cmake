# The target boxwright_codecs: libjpeg-turbo, libpng and zlib, static where possible so that a wheel needs none of them.
include(ExternalProject)

add_library(boxwright_codecs INTERFACE)
set(codecs_prefix ${PROJECT_BINARY_DIR}/codecs)

# Adds an installed copy if there is one, and otherwise builds a pinned tag with its own CMake project.
function(boxwright_codec name)
  cmake_parse_arguments(CODEC "" "HEADER;REPOSITORY;TAG;DEBIAN;AFTER" "OPTIONS" ${ARGN})
  find_path(BOXWRIGHT_${name}_INCLUDE ${CODEC_HEADER})
  find_library(BOXWRIGHT_${name}_LIBRARY NAMES lib${name}.a ${name})
  if(BOXWRIGHT_${name}_INCLUDE AND BOXWRIGHT_${name}_LIBRARY)
    target_include_directories(boxwright_codecs SYSTEM INTERFACE ${BOXWRIGHT_${name}_INCLUDE})
    set(library ${BOXWRIGHT_${name}_LIBRARY})
  else()
    boxwright_fetch(checkout ${CODEC_REPOSITORY} ${CODEC_TAG} ${CODEC_DEBIAN})
    set(library ${codecs_prefix}/lib/lib${name}.a)
    ExternalProject_Add(codec_${name} SOURCE_DIR ${checkout} BUILD_BYPRODUCTS ${library}
                        CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${codecs_prefix} -DCMAKE_PREFIX_PATH=${codecs_prefix}
                                   -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release
                                   -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5
                                   ${CODEC_OPTIONS})
    if(TARGET codec_${CODEC_AFTER})
      add_dependencies(codec_${name} codec_${CODEC_AFTER})
    endif()
    add_dependencies(boxwright_codecs codec_${name})
    target_include_directories(boxwright_codecs SYSTEM BEFORE INTERFACE $<BUILD_INTERFACE:${codecs_prefix}/include>)
  endif()
  set(codec_libraries ${library} ${codec_libraries} PARENT_SCOPE)  # A library goes before those that it needs.
endfunction()

boxwright_codec(z HEADER zlib.h REPOSITORY madler/zlib TAG v1.3.1 DEBIAN zlib1g-dev)
boxwright_codec(png16 HEADER png.h REPOSITORY pnggroup/libpng TAG v1.6.50 DEBIAN libpng-dev AFTER z
                OPTIONS -DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_TOOLS=OFF)
boxwright_codec(jpeg HEADER jpeglib.h REPOSITORY libjpeg-turbo/libjpeg-turbo TAG 2.1.5.1 DEBIAN libjpeg-dev
                OPTIONS -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF)
target_link_libraries(boxwright_codecs INTERFACE ${codec_libraries})
