# Script: writes the C table of FILES to OUTPUT.
set(table "")
foreach(path ${FILES})
  file(READ ${path} hex HEX)
  file(SIZE ${path} size)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
  string(APPEND table "    {\"${path}\", \"${text}\", ${size}},\n")
endforeach()
file(WRITE ${OUTPUT}
     "#include \"base/embedded.h\"\n\nconst tp_embedded_file tp_embedded_files[] = {\n${table}    {NULL, NULL, 0},\n};\n")
