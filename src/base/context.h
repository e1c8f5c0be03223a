/* Talking to the caller through its tp_context, which may be NULL everywhere. */
#ifndef TP_BASE_CONTEXT_H
#define TP_BASE_CONTEXT_H

#include "base/error.h"

/* `context` itself, or the defaults for NULL. */
const tp_context *tp_context_or_default(const tp_context *context);

unsigned tp_context_threads(const tp_context *context);

/* Whether a sharded job is to finish its files one by one. */
static inline bool tp_context_works_by_shard(const tp_context *context)
{
    return context && (context->part_count || context->resume);
}

/* The text is escaped as in an error. */
void tp_log(const tp_context *context, tp_log_level level, const char *format, ...) TP_PRINTF(3);
#define tp_warn(context, ...) tp_log(context, TP_LOG_WARNING, __VA_ARGS__)
#define tp_info(context, ...) tp_log(context, TP_LOG_INFO, __VA_ARGS__)

/* For a model that its runtime would run differently from the original. The text gives the cause and the way
 * on. It is a refusal, or a warning and 0 if the caller has allowed a mismatch. */
int tp_mismatch(const tp_context *context, tp_error *err, const char *format, ...) TP_PRINTF(3);

typedef struct tp_progress {
    const tp_context *context;
    const char *stage; /* one word, such as "writing" */
    uint64_t total;
    uint64_t done;
} tp_progress;

/* Any thread may call it. Fails with TP_ERR_CANCELLED when the caller wants the job to stop. */
int tp_progress_advance(tp_progress *progress, uint64_t bytes, tp_error *err);

/* Only asks whether to go on: the callback sees a total of 0. */
int tp_check_cancelled(const tp_context *context, tp_error *err);

#endif
