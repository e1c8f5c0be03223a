#include "base/embedded.h"

#include <string.h>

const tp_embedded_file *tp_embedded_find(const char *path)
{
    for (const tp_embedded_file *file = tp_embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}
