# Programs that the library starts. src/base/helper.c finds them at the same place in a build tree and in a prefix.
# A wheel's prefix is a temporary folder, which anyone could make again.
set_property(SOURCE src/base/helper.c APPEND PROPERTY COMPILE_DEFINITIONS
             TP_HELPER_FOLDER=$<IF:$<BOOL:${SKBUILD}>,NULL,"${CMAKE_INSTALL_FULL_LIBEXECDIR}/tensorpress">)

function(tp_add_helper name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/libexec/tensorpress)
  target_link_libraries(${name} PRIVATE tensorpress_library)
  add_dependencies(tensorpress ${name})
  install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tensorpress)
endfunction()

option(TP_WITH_HDF5 "Read and write HDF5" ON)
target_compile_definitions(tensorpress_dependencies INTERFACE TP_WITH_HDF5=$<BOOL:${TP_WITH_HDF5}>)
if(TP_WITH_HDF5)
  pkg_check_modules(HDF5 REQUIRED IMPORTED_TARGET hdf5)
  file(GLOB sources CONFIGURE_DEPENDS src/format/hdf5/helper/*.c)
  tp_add_helper(tensorpress-hdf5 ${sources})
  target_link_libraries(tensorpress-hdf5 PRIVATE PkgConfig::HDF5)
endif()

file(GLOB sources CONFIGURE_DEPENDS src/package/helper/*.c)
tp_add_helper(tensorpress-onnx ${sources})

add_subdirectory(runners/llama)
