# The Debian package, which `make package` builds with CPack.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The tensorpress maintainers")
set(CPACK_PACKAGE_DESCRIPTION
    "One program and C library for GGUF, safetensors, torch, MindSpore, ONNX, TFLite,
circle and SavedModel files. It needs no Python, and streams a model of any size
through a fixed amount of memory.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

# What dpkg-shlibdeps cannot see: the roots of trust for hf: names.
set(unlinked "")
if(TP_WITH_CURL)
  list(APPEND unlinked ca-certificates)
endif()
list(JOIN unlinked ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
include(CPack)
