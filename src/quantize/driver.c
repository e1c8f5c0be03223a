#include "quantize/driver.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/path.h"
#include "quantize/naming.h"
#include "quantize/savings.h"
#include "remote/hub/hub.h"

/* The first that knows a type gets a download of which nothing else is known. */
static const tp_quantize_target *const targets[] = {&tp_target_gguf, &tp_target_safetensors, &tp_target_onnx,
                                                    &tp_target_tflite};

static const tp_quantize_target *target_of_type(const char *types)
{
    char word[64];
    (void)snprintf(word, sizeof word, "%.*s", (int)strcspn(types, ","), types);
    for (size_t i = 0; i < TP_COUNT_OF(targets); i++)
        if (targets[i]->knows_type(word))
            return targets[i];
    return NULL;
}

bool tp_quantize_is_type(const char *word)
{
    return target_of_type(word) != NULL;
}

static const tp_quantize_target *graph_target_of(const tp_format *format)
{
    for (size_t i = 0; i < TP_COUNT_OF(targets); i++)
        if (targets[i]->is_graph && tp_target_writes(targets[i], format))
            return targets[i];
    return NULL;
}

static const tp_format *format_named_by(const char *path)
{
    return path ? tp_format_for_extension(tp_path_extension(path)) : NULL;
}

/* The graph target that the request insists on, whatever the model is, or NULL. */
static const tp_quantize_target *demanded_target(const tp_quantize_request *request)
{
    return request->options->stage ? &tp_target_tflite : graph_target_of(format_named_by(request->out));
}

/* The target for a model that is no graph. */
static const tp_quantize_target *weights_target(const tp_quantize_options *options)
{
    bool is_scheme = options->type && target_of_type(options->type) == &tp_target_safetensors;
    return is_scheme || options->layout ? &tp_target_safetensors : &tp_target_gguf;
}

/* By names alone: a repository often holds several formats, and only one is fetched. */
static const tp_quantize_target *expected_target(const tp_quantize_request *request)
{
    const tp_quantize_target *target = graph_target_of(format_named_by(request->model));
    if (!target)
        target = demanded_target(request);
    if (!target && request->options->type && !request->options->layout)
        target = target_of_type(request->options->type);
    return target ? target : weights_target(request->options);
}

static int begin(tp_quantize_job *job, const tp_quantize_request *request, const tp_quantize_target *target,
                 tp_error *err)
{
    if (job->target == target)
        return 0;
    job->target = target;
    job->outputs.count = 0;
    job->title = NULL;
    job->state = tp_arena_alloc(job->arena, 1, target->state_size);
    if (!job->state)
        return tp_fail_memory(err);
    const char *type = job->options->type;
    if (type && strpbrk(type, "./")) /* it is the output's name */
        return tp_fail(err, TP_ERR_ARGUMENT, "expected %s after '%s'", target->types, type);
    if (request->check_target)
        TP_TRY(request->check_target(request->user, target, err));
    if (job->options->has_min_snr && !job->options->calibration.data)
        return tp_fail(err, TP_ERR_ARGUMENT, "--min-snr needs --input_data, the samples to measure it on");
    TP_TRY(target->begin(job, err));
    return tp_quantize_check_output_name(job, request->out, err);
}

/* In the expected format, or else in any other of a graph. The error is about the expected one. */
static int fetch_graph(const tp_quantize_job *job, const char *name, const char **path, tp_error *err)
{
    const tp_format *expected = job->target->formats[0];
    int status = tp_hub_fetch_format(job->arena, name, expected->name, job->context, path, err);
    for (const tp_format *const *other = tp_formats; *other && status == TP_ERR_INPUT; other++) {
        tp_error ignored;
        if (*other != expected && graph_target_of(*other) &&
            tp_hub_fetch_format(job->arena, name, (*other)->name, job->context, path, &ignored) == 0)
            return 0;
    }
    return status;
}

static int open_source(tp_quantize_job *job, const tp_quantize_request *request, tp_error *err)
{
    const char *path = request->model;
    bool is_download = tp_starts_with(path, TP_HUB_PREFIX);
    /* Where the model is far away or absent, a mistake in the request is the better news. */
    if (is_download || !tp_path_exists(path))
        TP_TRY(begin(job, request, expected_target(request), err));
    if (is_download && job->target->is_graph)
        TP_TRY(fetch_graph(job, request->model, &path, err));
    tp_open_options options = {.key = job->options->key};
    TP_TRY(tp_model_load(job->arena, path, &options, job->context, &job->source, err));
    job->source->location = request->model;
    return 0;
}

static int pick_target(tp_quantize_job *job, const tp_quantize_request *request, tp_error *err)
{
    const tp_quantize_target *target = graph_target_of(job->source->format),
                             *demanded = demanded_target(request);
    if (!target && demanded)
        return tp_fail_input(err, "%s: this is a %s model, not %s; export it to that format first",
                             request->model, tp_model_format(job->source), demanded->model_noun);
    return begin(job, request, target ? target : weights_target(request->options), err);
}

static int begin_page(tp_quantize_job *job, const char *out, tp_error *err)
{
    const tp_quantize_output *first = &job->outputs.items[0];
    tp_report_heading heading = {
        .title =
            job->title ? job->title : tp_arena_printf(job->arena, "%s quantization", first->written.label),
        .exact = job->source->location,
        .approximate = job->outputs.count > 1 && out ? out : first->path};
    if (!heading.title)
        return tp_fail_memory(err);
    return tp_report_new(job->arena, job->writer.outputs, job->options->html, &heading, &job->page, err);
}

static int plan(tp_quantize_job *job, const char *out, tp_error *err)
{
    for (tp_quantize_output *output = job->outputs.items; output != TP_END(&job->outputs); output++) {
        TP_TRY(tp_quantize_output_path(job, out, output->tag, &output->path, err));
        output->written.path = output->path;
    }
    TP_TRY(tp_writer_init(&job->writer, job->arena, job->context, err));
    tp_writer_allow_parts(&job->writer);
    TP_TRY(tp_writer_protect(&job->writer, job->source, err));
    if (job->options->html)
        TP_TRY(begin_page(job, out, err));
    return job->target->plan(job, err);
}

static int write_page(const tp_quantize_job *job, tp_error *err)
{
    const tp_measured_outputs *measured = &job->outputs.items[0].written.measured;
    if (measured->count)
        TP_TRY(tp_report_add_fact(job->page, "Output SNR", tp_decibel_text(measured->snr_db).text, err));
    return tp_report_write(job->page, err);
}

static int run(tp_quantize_job *job, const tp_quantize_request *request, tp_error *err)
{
    TP_TRY(open_source(job, request, err));
    TP_TRY(pick_target(job, request, err));
    TP_TRY(plan(job, request->out, err));
    TP_TRY(tp_writer_run(&job->writer, err));

    TP_TRY(tp_quantize_result_new(&job->result, err));
    for (size_t i = 0; i < job->outputs.count; i++) {
        TP_TRY(tp_quantize_result_add_model(job->result, &job->outputs.items[i].written, err));
        TP_TRY(job->target->summarize(job, i, err));
        TP_TRY(tp_explain_savings(job, i, err));
    }
    if (job->page)
        TP_TRY(write_page(job, err));
    return tp_writer_commit(&job->writer, err);
}

int tp_quantize_drive(const tp_quantize_request *request, tp_quantize_result **result, tp_error *err)
{
    tp_arena arena = {0};
    tp_quantize_job job = {.arena = &arena, .options = request->options, .context = request->context};
    int status = run(&job, request, err);
    tp_arena_free(&arena);
    if (result)
        *result = status < 0 ? NULL : job.result;
    if (!result || status < 0)
        tp_quantize_result_free(job.result);
    return status;
}
