# Native code with which the Python tests wrap the product from outside. They find it beside the built extension.
nanobind_add_module(_wrapped_backend NB_DOMAIN boxwright NB_SUPPRESS_WARNINGS wrapped_backend.cpp)
target_include_directories(_wrapped_backend PRIVATE ${PROJECT_SOURCE_DIR}/python/bindings)
target_link_libraries(_wrapped_backend PRIVATE boxwright_api boxwright_cuda)

add_library(boxwright_system_root MODULE system_root.cpp)
target_link_libraries(boxwright_system_root PRIVATE ${CMAKE_DL_LIBS})

set_target_properties(_wrapped_backend boxwright_system_root PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:_native>)
add_custom_target(boxwright_test_aids DEPENDS _wrapped_backend boxwright_system_root)
