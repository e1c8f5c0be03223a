# Compiles each file of src/kernel/families once for each level of this processor family, into `kernel_objects`.

# Instrumented, the encoders take many minutes to compile. They parse nothing and share nothing, and checkasm guards
# their bounds, so a build with sanitizers can take those of a plain one.
set(TP_KERNELS_FROM "" CACHE PATH "A build folder whose kernels to link")
if(TP_KERNELS_FROM)
  file(STRINGS ${TP_KERNELS_FROM}/kernel_objects.txt kernel_objects)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TP_KERNELS_FROM}/kernel_objects.txt)
  return()
endif()

file(GLOB kernel_families CONFIGURE_DEPENDS src/kernel/families/*.c)

function(tp_add_kernel_level target level)
  add_library(${target} OBJECT ${kernel_families})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE TP_LEVEL=${level} TP_LEVEL_${level})
  # The kernels are written for constant folding: without it they are huge and slow.
  target_compile_options(${target} PRIVATE ${ARGN} $<$<CONFIG:Debug>:-O2>)
endfunction()

set(kernel_levels c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND kernel_levels avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND kernel_levels neon)
endif()
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
foreach(level ${kernel_levels})
  tp_add_kernel_level(tensorpress_kernels_${level} ${level} ${flags_${level}})
  list(APPEND kernel_objects $<TARGET_OBJECTS:tensorpress_kernels_${level}>)
endforeach()
file(GENERATE OUTPUT kernel_objects.txt CONTENT "$<JOIN:${kernel_objects},\n>\n")
