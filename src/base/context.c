#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/cpu.h"
#include "base/job_lock.h"
#include "base/limits.h"
#include "base/text.h"

const char *tp_version(void)
{
    return TP_VERSION;
}

const tp_context *tp_context_or_default(const tp_context *context)
{
    static const tp_context defaults = {0};
    return context ? context : &defaults;
}

unsigned tp_context_threads(const tp_context *context)
{
    return (unsigned)tp_min(context && context->threads ? context->threads : tp_cpu_count(), TP_MAX_THREADS);
}

void tp_log(const tp_context *context, tp_log_level level, const char *format, ...)
{
    if (!context || !context->log)
        return;
    char raw[4096], escaped[4096];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    tp_escape_for_terminal(tp_string_of(raw), escaped, sizeof escaped);

    pthread_mutex_t *lock = tp_job_lock();
    context->log(context->user, level, escaped);
    tp_job_unlock(lock);
}

int tp_mismatch(const tp_context *context, tp_error *err, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!context || !context->allow_mismatch)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s (--allow-mismatch writes it all the same)", text);
    tp_warn(context, "%s", text);
    return 0;
}

int tp_progress_advance(tp_progress *progress, uint64_t bytes, tp_error *err)
{
    const tp_context *context = progress->context;
    if (!context || !context->progress)
        return 0;
    pthread_mutex_t *lock = tp_job_lock();
    progress->done += bytes;
    bool go_on = context->progress(context->user, progress->stage, progress->done, progress->total);
    tp_job_unlock(lock);
    return go_on ? 0 : tp_fail(err, TP_ERR_CANCELLED, "interrupted");
}

int tp_check_cancelled(const tp_context *context, tp_error *err)
{
    tp_progress question = {.context = context, .stage = ""};
    return tp_progress_advance(&question, 0, err);
}
