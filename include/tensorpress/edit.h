/* Changing the keys of a GGUF. Its tensors keep their bytes. */
#ifndef TENSORPRESS_EDIT_H
#define TENSORPRESS_EDIT_H

#include "tensorpress/core.h"

/* Lists end with NULL, and may be NULL. Deletions come first. */
typedef struct tp_edit_options {
    const char *const *set; /* "KEY=VALUE"; a key keeps its type, and a list is JSON */
    const char *const *remove;
    const char *chat_template; /* the path of a Jinja file, or of a JSON file with a "chat_template" */
} tp_edit_options;

/* Where `out` is NULL, the model is replaced, in one step. A value that would break the file is refused. */
TP_API int tp_edit_gguf(const char *model, const char *out, const tp_edit_options *options,
                        const tp_context *context, tp_error *err);

#endif
