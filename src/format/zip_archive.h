/* Writing tensors as the stored members of a zip, as torch and npz files hold them. */
#ifndef TP_FORMAT_ZIP_ARCHIVE_H
#define TP_FORMAT_ZIP_ARCHIVE_H

#include "format/format.h"

typedef struct tp_archive_member {
    const char *name;
    tp_string prefix;
    const tp_tensor *tensor; /* its bytes follow the prefix; may be NULL */
} tp_archive_member;

/* Each member's data starts on a multiple of 64. Runs the stream, as the headers need the CRCs. */
int tp_write_zip_archive(tp_writer *writer, const char *path, const tp_archive_member *members, size_t count,
                         tp_error *err);

#endif
