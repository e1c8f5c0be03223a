# Sources that are derived from the tree, so that a new recipe is only a new file.
set(TP_GENERATED ${CMAKE_BINARY_DIR}/generated)

# Compiles the files that match the given globs into the table of base/embedded.h.
function(tp_embed_files result)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} ${ARGN})
  set(output ${TP_GENERATED}/embedded_files.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${output} -P cmake/Embed.cmake
    DEPENDS ${files} cmake/Embed.cmake
    WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
    COMMENT "Embedding recipes and page assets"
    VERBATIM)
  set(${result} ${output} PARENT_SCOPE)
endfunction()
