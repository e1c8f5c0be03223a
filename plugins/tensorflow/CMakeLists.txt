# The kernels of ANNC's fused operators, as a library that TensorFlow loads. Building it needs no TensorFlow.
add_library(tensorpress_kp MODULE fingerprint.c kernel.c lookups.c register.c softmax.c variable.c)
set_target_properties(tensorpress_kp PROPERTIES C_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON
                                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tensorpress_kp PRIVATE m ${CMAKE_DL_LIBS})
install(TARGETS tensorpress_kp DESTINATION ${CMAKE_INSTALL_LIBDIR}/tensorpress)

if(TP_SANITIZE) # TensorFlow's process has no sanitizer's run time
  target_compile_options(tensorpress_kp PRIVATE -fno-sanitize=all)
  target_link_options(tensorpress_kp PRIVATE -fno-sanitize=all)
endif()

if(APPLE)
  target_link_options(tensorpress_kp PRIVATE LINKER:-undefined,dynamic_lookup)
else()
  # Python keeps TensorFlow's symbols local, so the plug-in must name the library that has them. An empty one of
  # that name is enough for the linker, and at run time the name finds the copy that is loaded already.
  file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
  add_library(tensorflow_framework SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(tensorflow_framework PROPERTIES SOVERSION 2)
  target_link_libraries(tensorpress_kp PRIVATE tensorflow_framework)
  target_link_options(tensorpress_kp PRIVATE LINKER:--no-as-needed LINKER:-z,undefs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_CURRENT_BINARY_DIR} PARENT_SCOPE)
endif()
