#include "hub/hub.h"

int tp_hub_fetch(tp_arena *arena, const char *location, const tp_context *context, const char **path,
                 tp_error *err)
{
    (void)arena, (void)context, (void)path;
    return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: this build cannot download models", location);
}
