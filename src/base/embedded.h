/* Files compiled into the library, so that it needs no checkout: recipes and the assets of HTML pages. */
#ifndef TP_BASE_EMBEDDED_H
#define TP_BASE_EMBEDDED_H

#include <stddef.h>

typedef struct tp_embedded_file {
    const char *path; /* from the project's root, such as "recipes/telechat-7b.json" */
    const char *text; /* NUL-terminated */
    size_t size;
} tp_embedded_file;

/* Sorted by path, and closed by an entry whose path is NULL. */
extern const tp_embedded_file tp_embedded_files[];

/* NULL if there is no such file. */
const tp_embedded_file *tp_embedded_find(const char *path);

#endif
