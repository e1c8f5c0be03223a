/* Models named hf:OWNER/NAME[@REVISION][/FILE]. */
#ifndef TP_REMOTE_HUB_HUB_H
#define TP_REMOTE_HUB_HUB_H

#include "base/context.h"
#include "remote/files.h"
#include "remote/hub/access.h"

/* Gives the model's folder or file in the cache, and the files that only seem to be there, or NULL. */
int tp_hub_open(tp_arena *arena, const char *location, tp_hub_access access, const tp_context *context,
                const char **path, const tp_remote **remote, tp_error *err);

/* Downloads for a job that needs one format: only weights with this `extension`, such as "onnx". */
int tp_hub_fetch_format(tp_arena *arena, const char *location, const char *extension,
                        const tp_context *context, const char **path, tp_error *err);

#endif
