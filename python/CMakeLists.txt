# The Python package. In a build tree, python/ is a folder of links that PYTHONPATH can name. Under pip, which sets
# SKBUILD, the prefix is the package's own folder.
if(CMAKE_CROSSCOMPILING OR TP_SANITIZE OR TP_FUZZ) # Python could not load such a library
  add_custom_target(tensorpress_python)
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tensorpress)
file(GLOB modules CONFIGURE_DEPENDS tensorpress/*.py tensorpress/py.typed)
set(launcher ${CMAKE_CURRENT_SOURCE_DIR}/_tensorpress_launch.py)

file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package}/bin ${package}/lib)
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${launcher} ${CMAKE_CURRENT_BINARY_DIR}/_tensorpress_launch.py SYMBOLIC)
file(CREATE_LINK ../_jobs.py ${package}/_jobs.py SYMBOLIC)
file(CREATE_LINK ../../../tensorpress ${package}/bin/tensorpress SYMBOLIC)
file(CREATE_LINK ../../../libtensorpress${CMAKE_SHARED_LIBRARY_SUFFIX}
     ${package}/lib/libtensorpress${CMAKE_SHARED_LIBRARY_SUFFIX} SYMBOLIC)
file(CREATE_LINK ../../watch.so ${package}/lib/watch.so SYMBOLIC)

add_library(tensorpress_watch MODULE watch.c)
set_target_properties(tensorpress_watch PROPERTIES OUTPUT_NAME watch PREFIX "")
target_link_libraries(tensorpress_watch PRIVATE Threads::Threads)

set(jobs ${CMAKE_CURRENT_BINARY_DIR}/_jobs.py)
add_executable(write_jobs write_jobs.c "$<FILTER:$<TARGET_OBJECTS:tensorpress_program>,EXCLUDE,/cli/main\\.c\\.o$>")
target_link_libraries(write_jobs PRIVATE tensorpress_library)
add_dependencies(write_jobs tensorpress_program)
add_custom_command(OUTPUT ${jobs} COMMAND write_jobs ${jobs} DEPENDS write_jobs COMMENT "Writing Python's functions")
add_custom_target(tensorpress_python ALL DEPENDS ${jobs})
add_dependencies(tensorpress_python tensorpress tensorpress_shared tensorpress_watch)

if(SKBUILD)
  set_property(TARGET tensorpress_shared PROPERTY SOVERSION) # a wheel can hold no links
  install(TARGETS tensorpress tensorpress_shared tensorpress_watch LIBRARY DESTINATION lib)
  install(FILES ${modules} ${jobs} DESTINATION .)
  install(FILES ${launcher} DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
