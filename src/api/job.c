#include "api/job.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/context.h"
#include "base/fingerprint.h"
#include "base/limits.h"
#include "base/text.h"

#define FIELD(member) .field = TP_MEMBER(tp_call, member)

const tp_option tp_writing_options[] = {
    {"dry-run", TP_OPTION_FLAG, FIELD(context.dry_run), NULL,
     "check everything and show the plan, but write nothing"},
    {"no-sync", TP_OPTION_FLAG, FIELD(context.no_sync), NULL, "do not wait for the output to reach the disk"},
    {"allow-mismatch", TP_OPTION_FLAG, FIELD(context.allow_mismatch), NULL,
     "write a model even if it will run differently from the original"},
    {0},
};

const tp_option tp_common_options[] = {
    {"threads", TP_OPTION_INTEGER, FIELD(context.threads), "N", "threads to use (default: every core)",
     .most = TP_MAX_THREADS},
    {"strict", TP_OPTION_FLAG, FIELD(strict), NULL, "fail at the first warning, and write nothing"},
    {0},
};

static bool is_hidden(const tp_job *job, const tp_option *shared)
{
    for (const tp_option *own = job->options; own->name; own++)
        if (own != shared && tp_option_is_named(own, shared->name))
            return true;
    return false;
}

const tp_option *tp_job_option_at(const tp_job *job, size_t index)
{
    const tp_option *const tables[] = {job->options, job->writes ? tp_writing_options : NULL,
                                       tp_common_options};
    for (size_t i = 0; i < TP_COUNT_OF(tables); i++)
        for (const tp_option *option = tables[i]; option && option->name; option++)
            if ((i == 0 || !is_hidden(job, option)) && index-- == 0)
                return option;
    return NULL;
}

int tp_call_new(tp_arena *arena, const tp_job *job, const tp_context *context, tp_call **call, tp_error *err)
{
    *call = tp_arena_alloc(arena, 1, job->call_size);
    if (!*call)
        return tp_fail_memory(err);
    **call = (tp_call){.job = job, .arena = arena, .context = *tp_context_or_default(context)};
    return job->release ? tp_arena_defer(arena, job->release, *call, err) : 0;
}

int tp_call_apply(tp_call *call, const tp_option *option, const char *value, tp_error *err)
{
    TP_TRY(tp_option_set(call->arena, option, value, call, err));
    /* Operands and the fields of tp_call say where or how to run, and not what to make. */
    if (option->is_operand || option->field.offset < sizeof *call)
        return 0;
    TP_TRY(TP_PUSH(call->arena, &call->settings, err, option->name));
    return TP_PUSH(call->arena, &call->settings, err, value ? value : "");
}

int tp_call_set(tp_call *call, const char *name, const char *value, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    const tp_option *option;
    for (size_t i = 0; (option = tp_job_option_at(call->job, i)); i++) {
        if (tp_option_is_named(option, name))
            return tp_call_apply(call, option, value, err);
        tp_suggest(&suggestion, option->name);
    }
    return tp_fail(err, TP_ERR_ARGUMENT, "%s has no option '%s'%s", call->job->name, name,
                   tp_suggestion_text(&suggestion).text);
}

/* Stands between a strict job and its caller. It cancels the job at the first warning, and every commit asks
 * whether to go on before it renames anything. */
typedef struct warning_trap {
    tp_context caller;
    char warning[4096];
} warning_trap;

static void trap_log(void *user, tp_log_level level, const char *message)
{
    warning_trap *trap = user;
    if (level == TP_LOG_WARNING && !*trap->warning)
        (void)snprintf(trap->warning, sizeof trap->warning, "%s", message);
    else if (level != TP_LOG_WARNING && trap->caller.log)
        trap->caller.log(trap->caller.user, level, message);
}

static bool trap_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    const warning_trap *trap = user;
    return !*trap->warning &&
           (!trap->caller.progress || trap->caller.progress(trap->caller.user, stage, done, total));
}

static int run_strictly(tp_call *call, tp_error *err)
{
    warning_trap *trap = TP_NEW(call->arena, warning_trap);
    if (!trap)
        return tp_fail_memory(err);
    trap->caller = call->context;
    call->context.log = trap_log;
    call->context.progress = trap_progress;
    call->context.user = trap;
    int status = call->job->run(call, err);
    call->context = trap->caller;
    if (*trap->warning && (status == 0 || status == TP_ERR_CANCELLED))
        return tp_fail_input(err, "%s (a warning, which --strict makes a failure)", trap->warning);
    return status;
}

/* Taken from the rows, so that it covers an option that is added later. The writer adds the model's files. */
static int take_fingerprint(tp_call *call, tp_error *err)
{
    uint64_t *fingerprint = &call->context.options_fingerprint;
    *fingerprint = tp_fingerprint_add(call->context.allow_mismatch, tp_string_of(call->job->name));
    for (const tp_option *row = call->job->options; row->is_operand; row++) {
        bool is_place = tp_option_is_named(row, "model") || tp_option_is_named(row, "out");
        if (row->kind == TP_OPTION_TEXT && !is_place && tp_option_is_set(row, call))
            TP_TRY(tp_fingerprint_add_value(fingerprint, *(const char **)((char *)call + row->field.offset),
                                            err));
    }
    for (size_t i = 0; i < call->settings.count; i += 2) {
        *fingerprint = tp_fingerprint_add(*fingerprint, tp_string_of(call->settings.items[i]));
        TP_TRY(tp_fingerprint_add_value(fingerprint, call->settings.items[i + 1], err));
    }
    return 0;
}

int tp_call_run(tp_call *call, tp_json_writer *json, tp_error *err)
{
    for (const tp_option *option = call->job->options; option->name; option++)
        if (option->is_required && !tp_option_is_set(option, call))
            return tp_fail(err, TP_ERR_ARGUMENT, "%s%s is required", option->is_operand ? "" : "--",
                           option->name);
    TP_TRY(tp_context_works_by_shard(&call->context) ? take_fingerprint(call, err) : 0);
    call->json = json;
    if (json)
        tp_json_begin_object(json);
    TP_TRY(call->strict ? run_strictly(call, err) : call->job->run(call, err));
    if (json)
        tp_json_end_object(json);
    return 0;
}
