# What `cmake --install` lays out. Every path in it is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS tensorpress tensorpress_library)
install(TARGETS tensorpress_shared EXPORT tensorpress)
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

# For CMake
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorpress)
install(EXPORT tensorpress NAMESPACE tensorpress:: FILE tensorpressConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${TP_GENERATED}/tensorpressConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${TP_GENERATED}/tensorpressConfigVersion.cmake DESTINATION ${package_folder})

# For pkg-config. Dependencies are flags: with Requires.private, even a user of the shared library would
# need their development packages.
file(RELATIVE_PATH prefix_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH libdir_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH includedir_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "/$" "" prefix_from_pc ${prefix_from_pc})
pkg_check_modules(LINKED REQUIRED QUIET ${TP_MODULES})
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader)
string(JOIN " " private_libraries ${LINKED_LDFLAGS} ${TP_OTHER_LIBRARIES} ${loader} -pthread -lm)
configure_file(cmake/tensorpress.pc.in ${TP_GENERATED}/tensorpress.pc @ONLY)
install(FILES ${TP_GENERATED}/tensorpress.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The names of the tools that we replace, in a folder that is on nobody's PATH until they ask
set(alias_folder ${CMAKE_INSTALL_LIBEXECDIR}/tensorpress)
file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_LIBEXECDIR}/tensorpress ${CMAKE_INSTALL_FULL_BINDIR}/tensorpress)
file(MAKE_DIRECTORY ${TP_GENERATED}/aliases)
foreach(alias annc-opt circle-quantizer circle-tensordump llama-quantize record-minmax)
  file(CREATE_LINK ${program} ${TP_GENERATED}/aliases/${alias} SYMBOLIC)
endforeach()
install(DIRECTORY ${TP_GENERATED}/aliases/ DESTINATION ${alias_folder})

# The program writes its own manual page and completions, if it can run here.
function(tp_install_generated kind name folder)
  set(file ${TP_GENERATED}/${kind}/${name})
  file(MAKE_DIRECTORY ${TP_GENERATED}/${kind})
  add_custom_command(OUTPUT ${file} COMMAND tensorpress generate ${kind} > ${file} DEPENDS tensorpress)
  add_custom_target(generate_${kind} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${folder})
endfunction()

set(TP_ZSH_COMPLETIONS ${CMAKE_INSTALL_DATADIR}/zsh/site-functions CACHE STRING "Where zsh looks for completions")
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  tp_install_generated(man tensorpress.1 ${CMAKE_INSTALL_MANDIR}/man1)
  tp_install_generated(bash tensorpress ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  tp_install_generated(zsh _tensorpress ${TP_ZSH_COMPLETIONS})
  tp_install_generated(fish tensorpress.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()
