cmake_minimum_required(VERSION 3.18)
file(STRINGS include/tensorpress/core.h version REGEX "^#define TP_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/tensorpress/core.h)
project(tensorpress VERSION ${version} LANGUAGES C
        DESCRIPTION "Converts, quantizes, optimizes, verifies and packages trained models")
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(TP_WERROR "Treat warnings as errors" OFF)
option(TP_TESTS "Build the unit tests (needs cmocka)" OFF)
option(TP_FUZZ "Build the fuzz targets (needs clang)" OFF)
set(TP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

# A fused multiply-add chosen by the compiler would make the written bytes depend on the processor.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wconversion -Wshadow -Wvla -Wformat=2
                    -Wstrict-prototypes -Wmissing-prototypes $<$<BOOL:${TP_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(TP_SANITIZE)
  add_compile_options(-g -fsanitize=${TP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TP_SANITIZE})
endif()

if(TP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Generate.cmake)
include(cmake/Kernels.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|format/hdf5/helper|package/helper|kernel/families)/")

tp_embed_files(embedded_source recipes/*.json src/*.html src/*.css src/*.js)

# One set of objects serves the static library, the shared one and the program.
add_library(tensorpress_objects OBJECT ${library_sources} ${embedded_source})
set_target_properties(tensorpress_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(tensorpress_objects PRIVATE include src)
target_link_libraries(tensorpress_objects PRIVATE tensorpress_dependencies)

add_library(tensorpress_library STATIC $<TARGET_OBJECTS:tensorpress_objects> ${kernel_objects})
set_target_properties(tensorpress_library PROPERTIES OUTPUT_NAME tensorpress)
target_include_directories(tensorpress_library INTERFACE include src)
target_link_libraries(tensorpress_library INTERFACE tensorpress_dependencies)

file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS src/cli/*.c)
add_library(tensorpress_program OBJECT ${program_sources})
target_include_directories(tensorpress_program PRIVATE include src)
target_link_libraries(tensorpress_program PRIVATE tensorpress_dependencies)
add_executable(tensorpress $<TARGET_OBJECTS:tensorpress_program>)
target_link_libraries(tensorpress PRIVATE tensorpress_library)

include(cmake/Helpers.cmake)
add_subdirectory(plugins/tensorflow)

include(cmake/SharedLibrary.cmake)
add_subdirectory(python)
if(NOT SKBUILD) # a wheel takes only what python/ and the helpers install
  include(cmake/Install.cmake)
  include(cmake/Package.cmake)
endif()

if(TP_FUZZ OR TP_TESTS)
  add_subdirectory(fuzz)
endif()
if(TP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_subdirectory(tests/faults)
  endif()
endif()
