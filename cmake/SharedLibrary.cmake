# Raise this when a struct that callers allocate grows, or a function goes.
set(TP_SOVERSION 1)

add_library(tensorpress_shared SHARED $<TARGET_OBJECTS:tensorpress_objects> ${kernel_objects})
set_target_properties(tensorpress_shared PROPERTIES OUTPUT_NAME tensorpress EXPORT_NAME tensorpress
                                                    SOVERSION ${TP_SOVERSION})
target_include_directories(tensorpress_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tensorpress_shared PRIVATE $<BUILD_INTERFACE:tensorpress_dependencies>)
