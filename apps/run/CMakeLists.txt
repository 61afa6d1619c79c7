include(${PROJECT_SOURCE_DIR}/cmake/codecs.cmake)
boxwright_header_library(cli11 HEADER CLI/CLI.hpp REPOSITORY CLIUtils/CLI11 TAG v2.1.2 INCLUDE include
                         DEBIAN libcli11-dev)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
boxwright_merge(sources run ${CMAKE_CURRENT_SOURCE_DIR})
add_executable(boxwright-run ${sources})
target_include_directories(boxwright-run PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# It sees only the public headers. The runtime is linked in, so that the program can be copied anywhere.
target_link_libraries(boxwright-run PRIVATE boxwright_options boxwright_cli11 boxwright_codecs boxwright_json
                                            Threads::Threads $<LINK_ONLY:boxwright_c_api>)
target_compile_options(boxwright-run PRIVATE $<$<CONFIG:Release>:-O2>)

if(SKBUILD)
  install(TARGETS boxwright-run DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS boxwright-run)
endif()
