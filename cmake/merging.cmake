# Most of a small file's compile time goes on the standard library's headers and templates, so files are compiled in
# batches. File-local names must therefore be unique within a target.
set(BOXWRIGHT_MERGE cold CACHE STRING "Which files are compiled in batches: none, cold (not the kernels) or all")
set(BOXWRIGHT_MERGED_FLAGS "" CACHE STRING "More flags for the batches")

# Whether Highway compiles this file once for each instruction set, by having it include itself.
function(boxwright_is_vectorised result source)
  file(STRINGS ${source} lines REGEX "^#include <hwy/foreach_target.h>")
  set(${result} "${lines}" PARENT_SCOPE)
endfunction()

# Replaces the files in the list `sources_variable` with batches of them, but for those with flags of their own.
# `root` is on the include path. Unlike CMake's unity files, these hold no absolute path, so clones share ccache's entries.
function(boxwright_merge sources_variable name root)
  set(result "")
  set(includes "")
  foreach(source ${${sources_variable}})
    get_filename_component(source ${source} ABSOLUTE)
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    boxwright_is_vectorised(is_vectorised ${source})
    if(options OR is_vectorised OR BOXWRIGHT_MERGE STREQUAL "none")
      list(APPEND result ${source})
    else()
      file(RELATIVE_PATH path ${root} ${source})
      list(APPEND includes "#include \"${path}\"")
    endif()
  endforeach()

  # Larger batches save little more, and make a one-line edit slow to rebuild.
  set(largest 14)
  list(LENGTH includes count)
  math(EXPR batches "(${count} + ${largest} - 1) / ${largest}")
  while(batches GREATER 0)
    math(EXPR first "${count} - ${count} / ${batches}")
    math(EXPR batches "${batches} - 1")
    list(SUBLIST includes ${first} -1 batch)
    list(SUBLIST includes 0 ${first} includes)
    set(count ${first})
    list(JOIN batch "\n" text)
    set(file ${PROJECT_BINARY_DIR}/merged/${name}_${batches}.cpp)
    file(CONFIGURE OUTPUT ${file} CONTENT "@text@\n" @ONLY)
    # GCC takes each included file for a header, whose classes should not use file-local types.
    set_property(SOURCE ${file} PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
                                                         ${BOXWRIGHT_MERGED_FLAGS})
    list(PREPEND result ${file})
  endwhile()
  set(${sources_variable} ${result} PARENT_SCOPE)
endfunction()
