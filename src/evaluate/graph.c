/* The judge of graphs, which run on samples. */
#include <stdlib.h>

#include "base/checked.h"
#include "base/clock.h"
#include "evaluate/judge.h"
#include "evaluate/nodes.h"
#include "evaluate/pair.h"
#include "evaluate/reference.h"
#include "run/interpreter/graph.h"
#include "run/onnx/graph.h"

#define TIMED_SECONDS 0.25

enum {
    FEWEST_TIMED_RUNS = 3,
    MOST_TIMED_RUNS = 101
};

typedef struct graph_kind {
    const tp_format *format;
    /* `bytes` is the size of its files. */
    int (*open)(tp_arena *arena, const tp_model *model, const tp_run_graph **graph, uint64_t *bytes,
                tp_error *err);
} graph_kind;

static int open_onnx(tp_arena *arena, const tp_model *model, const tp_run_graph **graph, uint64_t *bytes,
                     tp_error *err)
{
    *bytes = tp_onnx_file_bytes(tp_onnx_of(model));
    return tp_onnx_graph_open(arena, tp_onnx_of(model), model->location, graph, err);
}

static int open_tflite(tp_arena *arena, const tp_model *model, const tp_run_graph **graph, uint64_t *bytes,
                       tp_error *err)
{
    *bytes = tp_circle_of(model)->source->size;
    return tp_net_graph_open(arena, tp_circle_of(model), model->location, graph, err);
}

static const graph_kind kinds[] = {
    {&tp_format_onnx, open_onnx}, {&tp_format_tflite, open_tflite}, {&tp_format_circle, open_tflite}};

typedef struct trial {
    tp_evaluate_job *job;
    const tp_run_graph **graphs;
    tp_samples samples;
} trial;

static const graph_kind *kind_of(const tp_model *model)
{
    for (size_t i = 0; i < TP_COUNT_OF(kinds); i++)
        if (model->format == kinds[i].format)
            return &kinds[i];
    return NULL;
}

static bool claims(const tp_model *original)
{
    return kind_of(original) != NULL;
}

static int check_options(const tp_evaluate_options *options, tp_error *err)
{
    const char *foreign = options->texts && *options->texts ? "text"
                          : options->tokens                 ? "tokens"
                          : options->has_max_kl             ? "max-kl"
                          : options->min_cosine > 0         ? "min-cosine"
                          : options->memory                 ? "memory"
                          : options->gpu_layers             ? "gpu-layers"
                          : options->pre                    ? "pre"
                          : options->recipe                 ? "recipe"
                                                            : NULL;
    if (foreign)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--%s is for language models; a graph takes --input_data and --min-snr", foreign);
    if (!options->samples)
        return tp_fail(err, TP_ERR_ARGUMENT, "a graph is judged on samples; give them with --input_data");
    if (options->has_min_snr && isnan(options->min_snr))
        return tp_fail(err, TP_ERR_ARGUMENT, "--min-snr must be a number of decibels");
    return 0;
}

static int open_graphs(trial *t, tp_error *err)
{
    tp_evaluate_job *job = t->job;
    if (!(t->graphs = TP_NEW_ARRAY(job->arena, const tp_run_graph *, job->count)))
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->count; i++) {
        const tp_model *model = job->models[i];
        if (!kind_of(model) || kind_of(model)->open != kind_of(job->models[0])->open)
            return tp_fail_input(err, "%s: this is a %s model, but the original is a %s one", model->location,
                                 tp_model_format(model), tp_model_format(job->models[0]));
        TP_TRY(kind_of(model)->open(job->arena, model, &t->graphs[i], &job->figures[i].bytes, err));
    }
    job->result->engine = tp_arena_strdup(job->result_arena, t->graphs[0]->engine);
    return job->result->engine ? 0 : tp_fail_memory(err);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median for the first sample. The first run, which allocates, is left out. */
static int time_runs(const trial *t, size_t model, tp_arena *scratch, tp_worker *worker, tp_error *err)
{
    const tp_run_graph *graph = t->graphs[model];
    const tp_array *inputs;
    tp_runner runner;
    TP_TRY(tp_runner_open(scratch, graph, &t->samples, &(tp_graph_request){.is_untouched = true},
                          t->job->context, &runner, err));
    TP_TRY(tp_runner_run(&runner, 0, tp_ignore_result, NULL, worker, err));
    TP_TRY(tp_runner_read(&runner, 0, scratch, &inputs, worker, err));
    double seconds[MOST_TIMED_RUNS], end = tp_now() + TIMED_SECONDS;
    size_t count = 0;
    while (count < FEWEST_TIMED_RUNS || (count < MOST_TIMED_RUNS && tp_now() < end)) {
        double start = tp_now();
        worker->depth = 0;
        TP_TRY(graph->run(runner.session, inputs, tp_ignore_result, NULL, worker, err));
        seconds[count++] = tp_now() - start;
        TP_TRY(tp_check_cancelled(t->job->context, err));
    }
    qsort(seconds, count, sizeof *seconds, compare_times);
    t->job->figures[model].latency = seconds[count / 2];
    return 0;
}

static int measure_latency(const trial *t, size_t model, tp_error *err)
{
    tp_arena scratch = {0};
    tp_worker worker = {0};
    int status = time_runs(t, model, &scratch, &worker, err);
    tp_worker_free(&worker);
    tp_arena_free(&scratch);
    return status;
}

static int judge(const trial *t, tp_reference *reference, size_t model, tp_error *err)
{
    const tp_evaluate_job *job = t->job;
    const tp_run_graph *graph = t->graphs[model];
    tp_evaluated_model *figures = &job->figures[model];
    tp_measured_outputs *outputs = &figures->outputs, widened;
    TP_TRY(tp_reference_measure(job->result_arena, reference, graph, NULL, outputs, err));
    TP_TRY(tp_reference_explain(job->result_arena, reference, graph, outputs, err));
    if (outputs->problem)
        tp_warn(job->context, "%s: %s", graph->name, outputs->problem);
    figures->passed =
        !outputs->problem && (!job->options->has_min_snr || outputs->snr_db >= job->options->min_snr);
    if (!graph->hides_halves)
        return 0;
    TP_TRY(tp_reference_measure(job->arena, reference, graph, &(tp_graph_request){.is_untouched = true},
                                &widened, err));
    figures->widened_snr_db = widened.snr_db;
    return 0;
}

static int judge_all(const trial *t, tp_arena *scratch, tp_error *err)
{
    tp_reference *reference;
    TP_TRY(tp_reference_new(scratch, t->graphs[0], &t->samples, t->job->context, &reference, err));
    for (size_t i = 1; i < t->job->count; i++)
        TP_TRY(judge(t, reference, i, err));
    return 0;
}

static int run(tp_evaluate_job *job, tp_error *err)
{
    trial t = {.job = job};
    tp_calibration_options samples = {.data = job->options->samples, .format = job->options->sample_format};
    TP_TRY(check_options(job->options, err));
    TP_TRY(open_graphs(&t, err));
    TP_TRY(tp_samples_open(job->arena, &samples, &t.graphs[0]->inputs, job->writer.outputs, job->context,
                           &t.samples, err));
    TP_TRY(tp_evaluate_begin_page(job, err));
    job->result->kind = TP_EVALUATION_GRAPH;
    job->result->scored = t.samples.count;
    if (job->context->dry_run)
        return 0;

    tp_arena scratch = {0};
    int status = judge_all(&t, &scratch, err);
    tp_arena_free(&scratch);
    for (size_t i = 0; status == 0 && i < job->count; i++)
        status = measure_latency(&t, i, err);
    for (size_t i = 1; status == 0 && job->page && i < job->count; i++)
        status = tp_trace_nodes(job->result_arena, t.graphs[0], t.graphs[i], &t.samples, job->context,
                                &job->figures[i], err);
    return status;
}

const tp_judge tp_judge_graph = {claims, run};
