# Sources that are derived from the tree, so that a new format, command or recipe is only a new file.
set(TP_GENERATED ${CMAKE_BINARY_DIR}/generated)

# Writes `header` with a line TP_LIST_ENTRY(symbol) for each definition that `pattern` finds.
function(tp_generate_list header pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(entries "")
  foreach(source ${sources})
    file(STRINGS ${source} definitions REGEX "${pattern}")
    foreach(definition ${definitions})
      string(REGEX MATCH "${pattern}" ignored "${definition}")
      string(APPEND entries "TP_LIST_ENTRY(${CMAKE_MATCH_1})\n")
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT ${TP_GENERATED}/${header} CONTENT "${entries}")
endfunction()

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
