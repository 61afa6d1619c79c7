# What Boxwright is built from. licenses/ has the notices that must go with the programs.
include(${CMAKE_CURRENT_LIST_DIR}/fetching.cmake)

find_package(Threads REQUIRED)

# src/cpu/simd/isa.cpp detects the CPU, so a built wheel does not need Highway's library.
# Asking for this header passes over Ubuntu 22.04's Highway, which is too old.
boxwright_header_library(highway HEADER hwy/ops/emu128-inl.h REPOSITORY google/highway REVISION 1.0.3 INCLUDE .
                         DEBIAN libhwy-dev)
# This turns off Highway's own dispatch on Arm, which would compile NEON code for the optional crypto extension.
target_compile_definitions(boxwright_highway INTERFACE TOOLCHAIN_MISS_SYS_AUXV_H)

boxwright_header_library(json HEADER nlohmann/json.hpp REPOSITORY nlohmann/json REVISION v3.11.2 INCLUDE include
                         DEBIAN nlohmann-json3-dev)
boxwright_static_library(z HEADER zlib.h REPOSITORY madler/zlib REVISION v1.3.1 DEBIAN zlib1g-dev)

if(BOXWRIGHT_APPS OR BOXWRIGHT_PYTHON)
  # For captions. Debian has no static HarfBuzz, which would do the work of both libraries.
  boxwright_header_library(stb HEADER stb_truetype.h REPOSITORY nothings/stb INCLUDE .
                           REVISION 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55 DEBIAN libstb-dev)
  boxwright_static_library(utf8proc HEADER utf8proc.h REPOSITORY JuliaStrings/utf8proc REVISION v2.8.0
                           DEBIAN libutf8proc-dev)
  set(noto https://raw.githubusercontent.com/notofonts/noto-fonts/ffebf8c1ee449e544955a7e813c54f9b73848eac)
  boxwright_data_file(BOXWRIGHT_FONT NotoSans-Regular.ttf FOLDER share/fonts/truetype/noto DEBIAN fonts-noto-core
                      URL ${noto}/hinted/ttf/NotoSans/NotoSans-Regular.ttf
                      SHA256 b85c38ecea8a7cfb39c24e395a4007474fa5a4fc864f6ee33309eb4948d232d5)

  # For photos. stb reads BMP too.
  boxwright_header_library(fp16 HEADER fp16/fp16.h REPOSITORY Maratyszcza/FP16 INCLUDE include
                           REVISION 4dfe081cf6bcd15db339cf2680b9281b8451eeb3 DEBIAN libfp16-dev)
  boxwright_static_library(png16 HEADER png.h REPOSITORY pnggroup/libpng REVISION v1.6.50 DEBIAN libpng-dev USES z
                           OPTIONS -DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_TOOLS=OFF)
  boxwright_static_library(jpeg HEADER jpeglib.h REPOSITORY libjpeg-turbo/libjpeg-turbo REVISION 2.1.5.1
                           DEBIAN libjpeg-dev OPTIONS -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF)
  set(without_programs ANIM_UTILS CWEBP DWEBP EXTRAS GIF2WEBP IMG2WEBP VWEBP WEBPINFO WEBPMUX)
  list(TRANSFORM without_programs REPLACE "(.+)" "-DWEBP_BUILD_\\1=OFF")
  boxwright_static_library(webp HEADER webp/demux.h REPOSITORY webmproject/libwebp REVISION v1.6.0 DEBIAN libwebp-dev
                           COMPANIONS webpdemux OPTIONS ${without_programs})
  # These three are compressions of TIFF.
  boxwright_static_library(deflate HEADER libdeflate.h REPOSITORY ebiggers/libdeflate REVISION v1.24
                           DEBIAN libdeflate-dev OPTIONS -DLIBDEFLATE_BUILD_SHARED_LIB=OFF -DLIBDEFLATE_BUILD_GZIP=OFF)
  boxwright_static_library(lzma HEADER lzma.h REPOSITORY tukaani-project/xz REVISION v5.8.1 DEBIAN liblzma-dev
                           OPTIONS -DXZ_NLS=OFF -DXZ_DOC=OFF -DBUILD_TESTING=OFF)
  boxwright_static_library(zstd HEADER zstd.h REPOSITORY facebook/zstd REVISION v1.5.7 DEBIAN libzstd-dev
                           PROJECT_FOLDER build/cmake OPTIONS -DZSTD_BUILD_SHARED=OFF -DZSTD_BUILD_PROGRAMS=OFF)
  boxwright_static_library(tiff HEADER tiffio.h REPOSITORY libsdl-org/libtiff REVISION v4.7.0 DEBIAN libtiff-dev
                           USES deflate jpeg lzma z zstd
                           OPTIONS -DBUILD_SHARED_LIBS=OFF -Djbig=OFF -Dlerc=OFF -Dwebp=OFF -Djpeg12=OFF -Dcxx=OFF
                                   -Dtiff-tools=OFF -Dtiff-tests=OFF -Dtiff-contrib=OFF -Dtiff-docs=OFF)
endif()

if(BOXWRIGHT_APPS)
  boxwright_header_library(cli11 HEADER CLI/CLI.hpp REPOSITORY CLIUtils/CLI11 REVISION v2.1.2 INCLUDE include
                           DEBIAN libcli11-dev)
endif()

if(BOXWRIGHT_TESTS)
  set(BOXWRIGHT_GOOGLETEST_SOURCE "" CACHE PATH "Build GoogleTest from this folder, as a cross build must")
  set(googletest_source ${BOXWRIGHT_GOOGLETEST_SOURCE})
  if(NOT googletest_source)
    find_package(GTest QUIET)
    if(NOT GTest_FOUND)
      boxwright_fetch(googletest_source google/googletest release-1.12.1 libgtest-dev)
    endif()
  endif()
  if(googletest_source)
    set(INSTALL_GTEST OFF CACHE BOOL "")
    set(BUILD_GMOCK OFF CACHE BOOL "")
    add_subdirectory(${googletest_source} googletest EXCLUDE_FROM_ALL)
    target_compile_options(gtest PRIVATE -w)
  endif()
endif()

if(BOXWRIGHT_BENCHMARKS)
  find_package(benchmark QUIET)
  if(NOT benchmark_FOUND)
    boxwright_fetch(benchmark_source google/benchmark v1.7.1 libbenchmark-dev)
    set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
    set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
    set(BENCHMARK_ENABLE_WERROR OFF CACHE BOOL "")
    add_subdirectory(${benchmark_source} google-benchmark EXCLUDE_FROM_ALL)
  endif()
endif()
