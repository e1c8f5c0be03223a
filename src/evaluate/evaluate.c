#include "tensorpress/evaluate.h"

#include <math.h>

#include "base/checked.h"
#include "evaluate/judge.h"
#include "evaluate/report.h"
#include "format/gguf/gguf.h"

static const tp_judge *const judges[] = {&tp_judge_graph, &tp_judge_llama};

typedef struct owned_evaluation {
    tp_evaluation evaluation;
    tp_arena arena;
} owned_evaluation;

static int open_model(tp_evaluate_job *job, const char *location, size_t index, tp_error *err)
{
    TP_TRY(tp_model_load(job->arena, location, NULL, job->context, &job->models[index], err));
    const tp_model *model = job->models[index];
    const tp_gguf_files *files = model->format == &tp_format_gguf ? model->native : NULL;
    uint64_t tensor_bytes = tp_model_bytes(model);
    job->figures[index] = (tp_evaluated_model){
        .path = tp_arena_strdup(job->result_arena, location),
        .bytes = files ? tp_gguf_size(model, &files->split) : tensor_bytes,
        .bits_per_weight = 8 * (double)tensor_bytes / (double)tp_model_value_count(model),
        .passed = true,
        .kl = NAN,
        .kl_error = NAN,
        .kl_99 = NAN,
        .top1 = NAN,
        .perplexity = NAN,
        .perplexity_error = NAN,
        .cosine = NAN,
        .worst_cosine = NAN,
        .widened_snr_db = NAN,
        .latency = NAN};
    return job->figures[index].path ? tp_writer_protect(&job->writer, model, err) : tp_fail_memory(err);
}

static int open_models(tp_evaluate_job *job, const char *original, const char *const *candidates,
                       tp_error *err)
{
    size_t count = 0;
    while (candidates && candidates[count])
        count++;
    if (count == 0)
        return tp_fail(err, TP_ERR_ARGUMENT, "give at least one candidate to hold against '%s'", original);
    const tp_evaluated_model **list = TP_NEW_ARRAY(job->result_arena, const tp_evaluated_model *, count);
    job->count = count + 1;
    job->models = TP_NEW_ARRAY(job->arena, tp_model *, job->count);
    job->figures = TP_NEW_ARRAY(job->result_arena, tp_evaluated_model, job->count);
    if (!list || !job->models || !job->figures)
        return tp_fail_memory(err);
    *job->result = (tp_evaluation){.original = job->figures, .candidates = list, .candidate_count = count};
    for (size_t i = 0; i < count; i++)
        list[i] = &job->figures[i + 1];
    for (size_t i = 0; i < job->count; i++)
        TP_TRY(open_model(job, i ? candidates[i - 1] : original, i, err));
    return 0;
}

static int pick_judge(const tp_evaluate_job *job, const tp_judge **judge, tp_error *err)
{
    const tp_model *original = job->models[0];
    for (size_t i = 0; i < TP_COUNT_OF(judges); i++) {
        *judge = judges[i];
        if ((*judge)->claims(original))
            return 0;
    }
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "%s: evaluate runs GGUF, Hugging Face folders, ONNX, TFLite and circle, not %s; "
                   "'compare' holds its weights against another's",
                   original->location, tp_model_format(original));
}

static int run(tp_evaluate_job *job, const char *original, const char *const *candidates, tp_error *err)
{
    const tp_evaluate_options *options = job->options;
    const tp_judge *judge;
    if (options->has_max_kl && !(options->max_kl >= 0))
        return tp_fail(err, TP_ERR_ARGUMENT, "--max-kl must be 0 or more");
    if (!(options->min_cosine >= 0 && options->min_cosine <= 1))
        return tp_fail(err, TP_ERR_ARGUMENT, "--min-cosine must be from 0 to 1");
    TP_TRY(tp_writer_init(&job->writer, job->arena, job->context, err));
    TP_TRY(open_models(job, original, candidates, err));
    TP_TRY(pick_judge(job, &judge, err));
    if (judge != &tp_judge_graph && (options->samples || options->has_min_snr))
        return tp_fail(err, TP_ERR_ARGUMENT, "--%s is for graphs; a language model takes --text and --max-kl",
                       options->samples ? "input_data" : "min-snr");
    TP_TRY(judge->run(job, err));
    job->result->passed = true;
    for (size_t i = 1; i < job->count; i++)
        job->result->passed &= job->figures[i].passed;
    if (job->page)
        TP_TRY(tp_evaluation_write_page(job->arena, job->result, job->page, err));
    return tp_writer_commit(&job->writer, err);
}

int tp_evaluate_begin_page(tp_evaluate_job *job, tp_error *err)
{
    return job->options->html ? tp_outputs_add(job->writer.outputs, job->options->html, 0, &job->page, err)
                              : 0;
}

int tp_evaluate(const char *original, const char *const *candidates, const tp_evaluate_options *options,
                const tp_context *context, tp_evaluation **evaluation, tp_error *err)
{
    static const tp_evaluate_options defaults = {0};
    owned_evaluation *made = tp_calloc(1, sizeof *made);
    *evaluation = NULL;
    if (!made)
        return tp_fail_memory(err);
    tp_arena arena = {0};
    tp_evaluate_job job = {.arena = &arena,
                           .options = options ? options : &defaults,
                           .context = tp_context_or_default(context),
                           .result = &made->evaluation,
                           .result_arena = &made->arena};
    int status = run(&job, original, candidates, err);
    tp_arena_free(&arena);
    if (status < 0)
        tp_evaluation_free(&made->evaluation);
    else
        *evaluation = &made->evaluation;
    return status;
}

void tp_evaluation_free(tp_evaluation *evaluation)
{
    if (!evaluation)
        return;
    tp_arena_free(&((owned_evaluation *)evaluation)->arena);
    tp_free(evaluation);
}
