/* Models named hf:OWNER/NAME[@REVISION][/FILE]. */
#ifndef TP_REMOTE_HUB_HUB_H
#define TP_REMOTE_HUB_HUB_H

#include "base/context.h"
#include "remote/files.h"

#define TP_HUB_PREFIX "hf:"

typedef enum tp_hub_access {
    TP_HUB_DOWNLOAD, /* all that the model needs goes into the Hugging Face cache */
    TP_HUB_STREAM,   /* only the small files do; weights that are not there yet stay on the server */
    TP_HUB_PEEK, /* the same without the tokenizer and its like, but downloading where ranges cannot serve */
} tp_hub_access;

/* Gives the model's folder or file in the cache, and the files that only seem to be there, or NULL. */
int tp_hub_open(tp_arena *arena, const char *location, tp_hub_access access, const tp_context *context,
                const char **path, const tp_remote **remote, tp_error *err);

/* Downloads for a job that needs one format: only weights with this `extension`, such as "onnx", are chosen.
 */
int tp_hub_fetch_format(tp_arena *arena, const char *location, const char *extension,
                        const tp_context *context, const char **path, tp_error *err);

#endif
