/* Writing a whole zip, deflated on all threads. The bytes do not depend on how many there are. */
#ifndef TP_CODEC_ZIP_DEFLATE_H
#define TP_CODEC_ZIP_DEFLATE_H

#include "base/output.h"
#include "base/source.h"

typedef struct tp_zip_entry {
    const char *name;
    const tp_source *source; /* NULL for a folder, whose name ends in '/' */
} tp_zip_entry;

int tp_zip_write(tp_arena *arena, tp_output *output, const tp_zip_entry *entries, size_t count,
                 const tp_context *context, tp_error *err);

#endif
