# Compiles each file of src/kernel/families once for each level of this processor family, into `kernel_objects`.
file(GLOB kernel_families CONFIGURE_DEPENDS src/kernel/families/*.c)

function(tp_add_kernel_level target level)
  add_library(${target} OBJECT ${kernel_families})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PRIVATE include src)
  target_compile_definitions(${target} PRIVATE TP_LEVEL=${level} TP_LEVEL_${level})
  # The kernels are written for constant folding: without it they are huge and slow.
  target_compile_options(${target} PRIVATE ${ARGN} $<$<CONFIG:Debug>:-O2>)
  # Instrumented, the encoders take many minutes to compile. They parse nothing, and checkasm guards their bounds.
  if(TP_FUZZ)
    target_compile_options(${target} PRIVATE -fno-sanitize=all -g0)
  endif()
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
