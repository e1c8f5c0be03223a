/* Models named hf:OWNER/NAME[@REVISION][/FILE]. */
#ifndef TP_HUB_HUB_H
#define TP_HUB_HUB_H

#include "base/context.h"
#include "base/memory.h"

#define TP_HUB_PREFIX "hf:"

/* Brings what the model needs into the Hugging Face cache, and gives its local folder or file. */
int tp_hub_fetch(tp_arena *arena, const char *location, const tp_context *context, const char **path,
                 tp_error *err);

/* The same for a job that needs one format: only weights with this `extension`, such as "onnx", are chosen.
 */
int tp_hub_fetch_format(tp_arena *arena, const char *location, const char *extension,
                        const tp_context *context, const char **path, tp_error *err);

#endif
