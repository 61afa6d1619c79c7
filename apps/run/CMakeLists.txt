file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
boxwright_merge(sources run ${CMAKE_CURRENT_SOURCE_DIR})
add_executable(boxwright-run ${sources})
target_include_directories(boxwright-run PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# Of the runtime it sees only the public headers. That is linked in, so that the program can be copied anywhere.
target_link_libraries(boxwright-run PRIVATE boxwright_captions boxwright_records boxwright_cli11 boxwright_json
                                            boxwright_z Threads::Threads $<LINK_ONLY:boxwright_c_api>)
target_compile_options(boxwright-run PRIVATE $<$<CONFIG:Release>:-O2>)

if(SKBUILD)
  install(TARGETS boxwright-run DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS boxwright-run)
endif()
