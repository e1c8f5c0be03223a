/* The list of jobs, and running one by name. */
#include "tensorpress/run.h"

#include "api/calibrate.h"
#include "api/compare.h"
#include "api/convert.h"
#include "api/edge.h"
#include "api/edit.h"
#include "api/evaluate.h"
#include "api/inspect.h"
#include "api/optimize.h"
#include "api/package.h"
#include "api/quantize.h"
#include "api/quantize_dir.h"
#include "api/release.h"
#include "api/verify.h"
#include "base/checked.h"

/* clang-format off */
static const tp_job *const jobs[] = {
    &tp_job_calibrate,
    &tp_job_compare,
    &tp_job_convert,
    &tp_job_dump,
    &tp_job_edit,
    &tp_job_evaluate,
    &tp_job_inspect,
    &tp_job_optimize,
    &tp_job_package,
    &tp_job_package_check,
    &tp_job_quantize,
    &tp_job_quantize_dir,
    &tp_job_record_minmax,
    &tp_job_release,
    &tp_job_verify,
};
/* clang-format on */

const char *tp_job_name(size_t index)
{
    return index < TP_COUNT_OF(jobs) ? jobs[index]->name : NULL;
}

static int find_job(const char *name, const tp_job **job, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    for (size_t i = 0; i < TP_COUNT_OF(jobs); i++) {
        *job = jobs[i];
        if (tp_same_name(name, jobs[i]->name))
            return 0;
        tp_suggest(&suggestion, jobs[i]->name);
    }
    return tp_fail(err, TP_ERR_ARGUMENT, "unknown job '%s'%s", name, tp_suggestion_text(&suggestion).text);
}

bool tp_job_option(const char *job, size_t index, tp_option_info *option)
{
    const tp_job *found;
    tp_error ignored;
    const tp_option *row = find_job(job, &found, &ignored) == 0 ? tp_job_option_at(found, index) : NULL;
    if (row)
        *option =
            (tp_option_info){row->name, row->kind, row->value, row->help, row->is_operand, row->is_required};
    return row != NULL;
}

static int run(tp_arena *arena, const char *name, const tp_setting *settings, const tp_context *context,
               tp_json_writer *json, tp_error *err)
{
    const tp_job *job;
    tp_call *call;
    TP_TRY(find_job(name, &job, err));
    TP_TRY(tp_call_new(arena, job, context, &call, err));
    for (const tp_setting *setting = settings; setting && setting->name; setting++)
        TP_TRY(tp_call_set(call, setting->name, setting->value, err));
    call->is_quiet = !json;
    TP_TRY(tp_call_run(call, json, err));
    return json ? tp_buffer_check(&json->text, err) : 0;
}

int tp_run(const char *job, const tp_setting *settings, const tp_context *context, char **json, tp_error *err)
{
    tp_arena arena = {0};
    tp_json_writer writer = {0};
    int status = run(&arena, job, settings, context, json ? &writer : NULL, err);
    tp_arena_free(&arena);
    if (status < 0)
        tp_buffer_free(&writer.text);
    if (json)
        *json = writer.text.data;
    return status;
}

void tp_run_free(char *json)
{
    tp_free(json);
}
