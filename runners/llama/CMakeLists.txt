# tensorpress-llama is built where llama.h is found. It links nothing of ours, so `launch` can make it later.
option(TP_WITH_LLAMA "Build the runner for llama.cpp, if that is found" ON)
set(TP_LLAMA_PREFIX "" CACHE PATH "Where llama.cpp is installed, if not in a place of the system")

file(GLOB sources CONFIGURE_DEPENDS *.c *.h)
set(protocol_folder ${PROJECT_SOURCE_DIR}/src/run/llama)
install(FILES ${sources} ${protocol_folder}/protocol.h DESTINATION share/tensorpress/llama)

# Searched for anew, so that a change of the prefix takes effect.
foreach(found LLAMA_HEADERS LLAMA_llama LLAMA_ggml LLAMA_ggml-base)
  unset(${found} CACHE)
endforeach()
find_path(LLAMA_HEADERS llama.h HINTS ${TP_LLAMA_PREFIX} PATH_SUFFIXES include)
if(NOT TP_WITH_LLAMA OR NOT LLAMA_HEADERS OR CMAKE_CROSSCOMPILING)
  if(TP_WITH_LLAMA AND TP_LLAMA_PREFIX AND NOT LLAMA_HEADERS)
    message(FATAL_ERROR "There is no include/llama.h in ${TP_LLAMA_PREFIX}")
  endif()
  install(PROGRAMS launch DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tensorpress RENAME tensorpress-llama)
  return()
endif()

add_executable(tensorpress-llama ${sources})
# llama.cpp's own threads and allocations are not ours to check.
if(TP_SANITIZE OR TP_FUZZ)
  target_compile_options(tensorpress-llama PRIVATE -fno-sanitize=all)
  target_link_options(tensorpress-llama PRIVATE -fno-sanitize=all)
endif()
target_include_directories(tensorpress-llama PRIVATE ${protocol_folder})
target_include_directories(tensorpress-llama SYSTEM PRIVATE ${LLAMA_HEADERS})
foreach(name llama ggml ggml-base)
  find_library(LLAMA_${name} ${name} HINTS ${LLAMA_HEADERS}/.. PATH_SUFFIXES lib lib64 REQUIRED)
  target_link_libraries(tensorpress-llama PRIVATE ${LLAMA_${name}})
endforeach()
target_link_libraries(tensorpress-llama PRIVATE m)
set_target_properties(tensorpress-llama PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/libexec/tensorpress
                                                   INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(tensorpress tensorpress-llama)
install(TARGETS tensorpress-llama DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tensorpress)
