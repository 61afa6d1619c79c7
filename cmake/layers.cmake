add_library(boxwright_options INTERFACE)
# A fused multiply-add rounds once where eager rounds twice, so only an explicit MulAdd may fuse.
target_compile_options(boxwright_options INTERFACE -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
                                                   -ffp-contract=off -fno-math-errno)
# GCC reports these inside std::variant, std::optional and std::string, in correct code.
target_compile_options(boxwright_options INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-restrict>)
if(BOXWRIGHT_WERROR)
  target_compile_options(boxwright_options INTERFACE -Werror)
endif()

# Gives a layer the header "<name>_texts.h", with kTexts: the path and the text of each of these files under src.
# It is how a header's text gets into generated code.
function(boxwright_embed name)
  set(entries "")
  foreach(path ${ARGN})
    file(READ ${PROJECT_SOURCE_DIR}/src/${path} text)
    string(APPEND entries "{\"${path}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${path})
  endforeach()
  set(folder ${PROJECT_BINARY_DIR}/embedded/${name})
  file(CONFIGURE OUTPUT ${folder}/${name}_texts.h @ONLY
       CONTENT "constexpr boxwright::codegen::HeaderText kTexts[] = {\n@entries@};\n")
  target_include_directories(boxwright_${name} PRIVATE ${folder})
endfunction()

# Gives the IR the header "op_list.h", with the name of each op that a header in src/ir/ops declares.
function(boxwright_list_ops)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ir/ops/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(names "")
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nBOXWRIGHT_OP\\([a-z0-9_]+" declarations "${text}")
    list(TRANSFORM declarations REPLACE ".*\\((.*)" " X(\\1)")
    string(APPEND names ${declarations})
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/layers/ir/op_list.h @ONLY
       CONTENT "#pragma once\n#define BOXWRIGHT_FOR_EACH_OP(X)@names@\n")
endfunction()

# Makes src/<name> a library. Its include path holds only its own folder and those that it USES, so an include
# against the pipeline's direction does not compile. Layers that are not HOT trade speed for build time and size.
function(boxwright_layer name)
  cmake_parse_arguments(LAYER "HOT" "" "USES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  # What shares a batch with a kernel would change what is inlined into it, so hot files are compiled one by one.
  set(hot "")
  if(LAYER_HOT)
    set(hot ${sources})
    list(FILTER hot EXCLUDE REGEX /src/${name}/lowering/)
    list(REMOVE_ITEM sources ${hot})
  endif()
  if(BOXWRIGHT_MERGE STREQUAL "all")
    boxwright_merge(hot ${name}_hot ${PROJECT_SOURCE_DIR}/src)
  endif()
  boxwright_merge(sources ${name} ${PROJECT_SOURCE_DIR}/src)
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${BOXWRIGHT_COLD_FLAGS})
  add_library(boxwright_${name} STATIC ${sources} ${hot})

  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${root}/${name} SYMBOLIC)
  target_include_directories(boxwright_${name} PUBLIC ${root})

  list(TRANSFORM LAYER_USES PREPEND boxwright_)
  target_link_libraries(boxwright_${name} PUBLIC boxwright_options ${LAYER_USES} ${LAYER_LINKS})
  if(NOT LAYER_HOT)
    target_compile_options(boxwright_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()
