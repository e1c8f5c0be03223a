/* Work that may crash, in a copy of this process. It is for work on what is in our memory; a helper program
 * (helper.h) suits all else better. */
#ifndef TP_BASE_ISOLATE_H
#define TP_BASE_ISOLATE_H

#include "base/context.h"

/* Calls `work` with a copy of the `size` bytes at `state`, and copies them back as far as it got. Nothing
 * else that it changes is seen, and it must call none of the context's callbacks. `crash` is NULL if it
 * returned, and else says how it ended. Call it while the job has no other threads. */
int tp_isolate(const tp_context *context, void (*work)(void *state), void *state, size_t size,
               const char **crash, tp_error *err);

#endif
