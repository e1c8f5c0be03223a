# libtensorpress.so exports the functions that the public headers declare, and nothing else.
file(GLOB public_headers CONFIGURE_DEPENDS include/tensorpress/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})

set(exports "")
set(includes "")
foreach(header ${public_headers})
  file(READ ${header} text)
  string(REGEX MATCHALL "\n[a-z][a-z0-9_ *]*[ *\n]tp_[a-z0-9_]+\\(" declarations "${text}")
  list(TRANSFORM declarations REPLACE "^.*[ *\n](tp_[a-z0-9_]+)\\($" "\\1")
  list(APPEND exports ${declarations})
  get_filename_component(name ${header} NAME)
  string(APPEND includes "#include \"tensorpress/${name}\"\n")
endforeach()
configure_file(cmake/tensorpress.h.in ${TP_GENERATED}/tensorpress.h)

set(export_file ${TP_GENERATED}/exports)
if(APPLE)
  list(JOIN exports "\n_" lines)
  file(CONFIGURE OUTPUT ${export_file} CONTENT "_${lines}\n")
  set(export_option LINKER:-exported_symbols_list,${export_file})
else()
  list(JOIN exports ";\n" lines)
  file(CONFIGURE OUTPUT ${export_file} CONTENT "TENSORPRESS_0 {\nglobal:\n${lines};\nlocal: *;\n};\n")
  set(export_option LINKER:--version-script=${export_file})
endif()

add_library(tensorpress_shared SHARED $<TARGET_OBJECTS:tensorpress_objects> ${kernel_objects})
set_target_properties(
  tensorpress_shared PROPERTIES OUTPUT_NAME tensorpress EXPORT_NAME tensorpress LINK_DEPENDS ${export_file}
                                VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(tensorpress_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tensorpress_shared PRIVATE $<BUILD_INTERFACE:tensorpress_dependencies>)
target_link_options(tensorpress_shared PRIVATE ${export_option})
