# Without TP_FUZZ the targets are only compiled, so that every test build and the lint see them.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(fuzz_targets OBJECT ${sources})
target_link_libraries(fuzz_targets PRIVATE tensorpress_library)

if(TP_FUZZ)
  add_executable(fuzz $<TARGET_OBJECTS:fuzz_targets>)
  target_link_libraries(fuzz PRIVATE tensorpress_library)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
