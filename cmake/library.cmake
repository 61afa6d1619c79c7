# libboxwright, with its headers, CMake package and pkg-config file.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(boxwright SHARED $<TARGET_OBJECTS:boxwright_c_api>)
add_library(boxwright::boxwright ALIAS boxwright)
target_link_libraries(boxwright PRIVATE boxwright_api)
target_include_directories(boxwright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The standard library's templates would be exported too, whatever the default visibility.
target_link_options(boxwright PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c_api/exports.map
                                      LINKER:--no-undefined)
# The C API only ever grows, so its soname stays.
set_target_properties(boxwright PROPERTIES SOVERSION 1 VERSION 1.${PROJECT_VERSION})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/boxwright)
install(TARGETS boxwright EXPORT boxwright)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/boxwright TYPE INCLUDE)
install(EXPORT boxwright NAMESPACE boxwright:: FILE boxwright-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(boxwright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/boxwright-config-version.cmake DESTINATION ${package_folder})

# Paths are relative to the file, so that the prefix can be chosen when installing, and moved afterwards.
file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/boxwright.pc.in boxwright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/boxwright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# They go with boxwright-run too. A wheel has them in its metadata.
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/licenses TYPE DOC)
