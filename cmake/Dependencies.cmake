find_package(Threads REQUIRED)
if(SKBUILD) # pip cannot install these, so it has to say what is missing
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup --list build OUTPUT_VARIABLE missing
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(missing)
    message(WARNING "Libraries are missing. On Debian and Ubuntu, install them with\n  apt install ${missing}")
  endif()
endif()
find_package(PkgConfig REQUIRED)
set(TP_MODULES libpcre2-8 libisal yaml-0.1) # all that are linked, by their pkg-config names
pkg_check_modules(REQUIRED_LIBRARIES REQUIRED IMPORTED_TARGET ${TP_MODULES})

add_library(tensorpress_dependencies INTERFACE)
target_link_libraries(tensorpress_dependencies INTERFACE PkgConfig::REQUIRED_LIBRARIES Threads::Threads m)

# A heavy library can be left out with -DTP_WITH_<name>=OFF. The code sees TP_WITH_<name> as 0 or 1.
function(tp_optional_dependency name purpose)
  option(TP_WITH_${name} "${purpose}" ON)
  target_compile_definitions(tensorpress_dependencies INTERFACE TP_WITH_${name}=$<BOOL:${TP_WITH_${name}}>)
  if(TP_WITH_${name})
    pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${ARGN})
    target_link_libraries(tensorpress_dependencies INTERFACE PkgConfig::${name})
    set(TP_MODULES ${TP_MODULES} ${ARGN} PARENT_SCOPE)
  endif()
endfunction()

tp_optional_dependency(CURL "Download hf: models" libcurl libcrypto)

# Snappy has a pkg-config file only in some distributions.
option(TP_WITH_SNAPPY "Read the compressed indexes of TensorFlow 1.x" ON)
target_compile_definitions(tensorpress_dependencies INTERFACE TP_WITH_SNAPPY=$<BOOL:${TP_WITH_SNAPPY}>)
if(TP_WITH_SNAPPY)
  find_path(SNAPPY_INCLUDE_DIR snappy-c.h REQUIRED)
  find_library(SNAPPY_LIBRARY snappy REQUIRED)
  target_include_directories(tensorpress_dependencies SYSTEM INTERFACE ${SNAPPY_INCLUDE_DIR})
  # A process has room for one libstdc++, and conda's ONNX Runtime needs a newer one than the system's. So Snappy's
  # is linked in and hidden, where there are archives that a shared library can take, as in Debian.
  find_library(SNAPPY_ARCHIVE libsnappy-shared.a)
  find_library(CXX_ARCHIVE libstdc++.a HINTS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
  if(SNAPPY_ARCHIVE AND CXX_ARCHIVE AND NOT TP_SANITIZE)
    target_link_libraries(tensorpress_dependencies INTERFACE ${SNAPPY_ARCHIVE} ${CXX_ARCHIVE}
                          -Wl,--exclude-libs,libsnappy-shared.a:libstdc++.a)
  else()
    target_link_libraries(tensorpress_dependencies INTERFACE ${SNAPPY_LIBRARY})
  endif()
  set(TP_OTHER_LIBRARIES -lsnappy)
endif()

target_link_libraries(tensorpress_dependencies INTERFACE ${CMAKE_DL_LIBS})
