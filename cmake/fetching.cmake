# How a dependency is found. Each is an installed copy if there is one, and otherwise a pinned version from GitHub.
include(ExternalProject)

option(BOXWRIGHT_FETCH "Fetch the dependencies that are not installed" ON)

function(boxwright_not_fetched name reason debian_package)
  message(FATAL_ERROR "boxwright: ${name} is not installed, and could not be fetched (${reason}).\n"
                      "On Debian or Ubuntu: sudo apt-get install ${debian_package}")
endfunction()

# Sets `result` to a checkout of `repository` at `revision`, a tag or a commit, or stops with the package to install.
# FetchContent would retry a dead network for minutes, and end with an error that names no remedy.
function(boxwright_fetch result repository revision debian_package)
  get_filename_component(name ${repository} NAME)
  set(checkout ${PROJECT_BINARY_DIR}/fetched/${name}-${revision})
  set(${result} ${checkout} PARENT_SCOPE)
  if(EXISTS ${checkout})
    return()
  endif()

  find_package(Git QUIET)
  if(NOT BOXWRIGHT_FETCH)
    boxwright_not_fetched(${name} "BOXWRIGHT_FETCH is off" ${debian_package})
  elseif(NOT GIT_FOUND)
    boxwright_not_fetched(${name} "git is not installed" ${debian_package})
  endif()

  macro(boxwright_git seconds)
    execute_process(COMMAND ${GIT_EXECUTABLE} ${ARGN} WORKING_DIRECTORY ${checkout}.partial TIMEOUT ${seconds}
                    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE reason)
    if(NOT status STREQUAL "0")
      string(STRIP "${reason}" reason)
      if(NOT reason)
        set(reason ${status})
      endif()
      boxwright_not_fetched(${name} "${reason}" ${debian_package})
    endif()
  endmacro()

  message(STATUS "Fetching ${name} ${revision}")
  set(url https://github.com/${repository}.git)
  set(ENV{GIT_TERMINAL_PROMPT} 0)
  file(REMOVE_RECURSE ${checkout}.partial)
  file(MAKE_DIRECTORY ${checkout}.partial)
  # The short probe finds a network that drops packets, without limiting a slow download.
  boxwright_git(15 ls-remote ${url} HEAD)
  boxwright_git(600 init --quiet)
  boxwright_git(600 fetch --quiet --depth 1 ${url} ${revision})
  boxwright_git(600 checkout --quiet FETCH_HEAD)
  file(RENAME ${checkout}.partial ${checkout})
endfunction()

# Makes the target boxwright_<name> for a library of which only the headers are used.
# An installed copy counts if it has HEADER, perhaps in a folder with the library's name.
function(boxwright_header_library name)
  cmake_parse_arguments(LIBRARY "" "HEADER;REPOSITORY;REVISION;INCLUDE;DEBIAN" "" ${ARGN})
  string(TOUPPER BOXWRIGHT_${name}_INCLUDE installed)
  find_path(${installed} ${LIBRARY_HEADER} PATH_SUFFIXES ${name})
  set(include ${${installed}})
  if(NOT include)
    boxwright_fetch(checkout ${LIBRARY_REPOSITORY} ${LIBRARY_REVISION} ${LIBRARY_DEBIAN})
    set(include ${checkout}/${LIBRARY_INCLUDE})
  endif()
  add_library(boxwright_${name} INTERFACE)
  target_include_directories(boxwright_${name} SYSTEM INTERFACE ${include})
endfunction()

# Makes the target boxwright_<name> for lib<name>.a, so that what is built needs no library where it runs. A system that
# has only the shared library gives that. A fetched one is built by its own CMake project, with OPTIONS.
# COMPANIONS are more libraries of the same project, which use this one.
function(boxwright_static_library name)
  cmake_parse_arguments(LIBRARY "" "HEADER;REPOSITORY;REVISION;DEBIAN;PROJECT_FOLDER" "COMPANIONS;OPTIONS;USES" ${ARGN})
  add_library(boxwright_${name} INTERFACE)
  find_path(BOXWRIGHT_${name}_INCLUDE ${LIBRARY_HEADER})
  set(include ${BOXWRIGHT_${name}_INCLUDE})
  set(library "")
  set(archives "")
  foreach(part ${LIBRARY_COMPANIONS} ${name})
    find_library(BOXWRIGHT_${part}_LIBRARY NAMES lib${part}.a ${part})
    list(APPEND library ${BOXWRIGHT_${part}_LIBRARY})
    list(APPEND archives lib${part}.a)
  endforeach()
  if(NOT include OR library MATCHES "-NOTFOUND")
    boxwright_fetch(checkout ${LIBRARY_REPOSITORY} ${LIBRARY_REVISION} ${LIBRARY_DEBIAN})
    set(prefix ${PROJECT_BINARY_DIR}/built)
    set(include ${prefix}/include)
    list(TRANSFORM archives PREPEND ${prefix}/lib/ OUTPUT_VARIABLE library)
    file(MAKE_DIRECTORY ${include})
    ExternalProject_Add(build_${name} SOURCE_DIR ${checkout}/${LIBRARY_PROJECT_FOLDER} BUILD_BYPRODUCTS ${library}
                        CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_PREFIX_PATH=${prefix}
                                   -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release
                                   -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}
                                   -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5
                                   ${LIBRARY_OPTIONS})
    foreach(used ${LIBRARY_USES})
      if(TARGET build_${used})
        add_dependencies(build_${name} build_${used})
      endif()
    endforeach()
    add_dependencies(boxwright_${name} build_${name})
  endif()
  list(TRANSFORM LIBRARY_USES PREPEND boxwright_)
  # CMake keeps one archive ahead of another only if a list has them both.
  foreach(used ${LIBRARY_USES})
    get_target_property(later ${used} INTERFACE_LINK_LIBRARIES)
    list(APPEND library ${later})
  endforeach()
  target_include_directories(boxwright_${name} SYSTEM INTERFACE ${include})
  target_link_libraries(boxwright_${name} INTERFACE ${library} ${LIBRARY_USES})
  # Another copy of the library in the process is then neither used nor replaced.
  list(JOIN archives : archives)
  target_link_options(boxwright_${name} INTERFACE LINKER:--exclude-libs,${archives})
endfunction()

# Sets `result` to the path of a data file, which is installed in FOLDER under a prefix, or else is downloaded.
function(boxwright_data_file result name)
  cmake_parse_arguments(FILE "" "FOLDER;URL;SHA256;DEBIAN" "" ${ARGN})
  find_file(${result} ${name} PATH_SUFFIXES ${FILE_FOLDER})
  if(${result})
    return()
  endif()
  set(path ${PROJECT_BINARY_DIR}/fetched/${name})
  set(${result} ${path} PARENT_SCOPE)
  if(EXISTS ${path})
    return()
  elseif(NOT BOXWRIGHT_FETCH)
    boxwright_not_fetched(${name} "BOXWRIGHT_FETCH is off" ${FILE_DEBIAN})
  endif()

  message(STATUS "Fetching ${name}")
  file(DOWNLOAD ${FILE_URL} ${path}.partial TIMEOUT 60 TLS_VERIFY ON STATUS status)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    boxwright_not_fetched(${name} "${status}" ${FILE_DEBIAN})
  endif()
  file(SHA256 ${path}.partial digest)
  if(NOT digest STREQUAL FILE_SHA256)
    boxwright_not_fetched(${name} "the download has another checksum" ${FILE_DEBIAN})
  endif()
  file(RENAME ${path}.partial ${path})
endfunction()
