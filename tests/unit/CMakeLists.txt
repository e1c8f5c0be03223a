pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# A test is one file test_NAME.c, or a folder NAME whose files make one program.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c */main.c)
foreach(entry ${entries})
  string(REGEX REPLACE "(/main)?\\.c$" "" name ${entry})
  file(GLOB sources CONFIGURE_DEPENDS ${name}.c ${name}/*.c)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE tensorpress_library PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
