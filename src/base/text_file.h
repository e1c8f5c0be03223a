/* Text files: the one place where bytes become text, and text becomes lines. */
#ifndef TP_BASE_TEXT_FILE_H
#define TP_BASE_TEXT_FILE_H

#include "base/source.h"

/* The whole file as UTF-8, with a NUL at its end and none inside. The encoding is that of the byte order
 * mark, which is dropped, or else UTF-8. Other bytes and failed downloads are refused. */
int tp_text_load(tp_arena *arena, const char *path, char **text, tp_error *err);
int tp_text_read(tp_arena *arena, const tp_source *source, char **text, tp_error *err);

/* The same for the file's first `size` bytes, less a character that they cut in two. */
int tp_text_load_start(tp_arena *arena, const char *path, uint64_t size, char **text, tp_error *err);

/* Cuts the first line off `*rest`, in place and without its LF, CRLF or CR. NULL at the end. */
char *tp_text_take_line(char **rest);

#endif
