pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# A unit test is one file FOLDER/test_NAME.c, or a folder FOLDER/NAME whose files make one program.
file(GLOB entries CONFIGURE_DEPENDS */test_*.c */*/main.c)
foreach(entry ${entries})
  string(REGEX REPLACE "(/main)?\\.c$" "" stem ${entry})
  get_filename_component(name ${stem} NAME)
  file(GLOB sources CONFIGURE_DEPENDS ${stem}.c ${stem}/*.c)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE support)
  target_link_libraries(${name} PRIVATE tensorpress_library PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
