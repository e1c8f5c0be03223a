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

# Where the processor has AVX2 and no more, checkasm links the AVX-512 kernels as compiled over SIMDe.
if(avx512 IN_LIST kernel_levels AND NOT CMAKE_CROSSCOMPILING AND NOT TP_FUZZ)
  include(CheckCSourceRuns)
  check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx2\") || __builtin_cpu_supports(\"avx512bw\"); }"
                      TP_EMULATE_AVX512)
endif()
if(TP_EMULATE_AVX512)
  tp_add_kernel_level(emulated_kernels avx512 ${flags_avx2} -Wno-psabi -include
                      ${CMAKE_CURRENT_SOURCE_DIR}/kernel/emulated_avx512.h)
  set_target_properties(emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_sources(checkasm PRIVATE $<TARGET_OBJECTS:emulated_kernels>)
  target_compile_definitions(checkasm PRIVATE EMULATED_AVX512)
endif()
