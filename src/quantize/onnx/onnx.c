#include "base/path.h"
#include "quantize/onnx/job.h"
#include "remote/hub/hub.h"
#include "report/result.h"

static bool is_file_name(const char *out)
{
    return out && !tp_ends_with(out, "/") && !tp_path_is_folder(out);
}

static int check_output_name(const char *out, tp_error *err)
{
    const tp_format *format = is_file_name(out) ? tp_format_for_extension(tp_path_extension(out)) : NULL;
    if (format && format != &tp_format_onnx)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: an ONNX model stays ONNX, not %s; name the output .onnx",
                       out, format->name);
    return out && !*out ? tp_fail(err, TP_ERR_ARGUMENT, "the output's name is empty") : 0;
}

/* NULL when memory runs out. The download cache is no place for an output. */
static const char *output_path(const tp_onnx_job *job, const char *out)
{
    if (is_file_name(out))
        return out;
    const char *file = tp_path_name(job->flow.onnx->source->name), *extension = tp_path_extension(file);
    size_t stem = strlen(file) - (*extension ? strlen(extension) + 1 : 0);
    const char *name = tp_arena_printf(job->arena, "%.*s-%s.onnx", (int)stem, file, job->label);
    const char *beside = tp_starts_with(job->model->location, TP_HUB_PREFIX) ? "." : job->model->folder;
    const char *folder = tp_path_trim(job->arena, out ? out : beside);
    if (!name || !folder)
        return NULL;
    return strcmp(folder, ".") == 0 ? name : tp_path_join(job->arena, folder, name);
}

static int open_model(const tp_onnx_job *job, const char *location, tp_model **model, tp_error *err)
{
    const char *path = location;
    if (tp_starts_with(location, TP_HUB_PREFIX))
        TP_TRY(tp_hub_fetch_format(job->arena, location, "onnx", job->context, &path, err));
    TP_TRY(tp_onnx_load(job->arena, path, job->context, model, err));
    (*model)->location = location;
    return 0;
}

static int write_model(tp_onnx_job *job, const char *path, tp_quantize_result **result, tp_error *err)
{
    tp_writer writer;
    tp_report *report = NULL;
    TP_TRY(path ? tp_writer_init(&writer, job->arena, job->context, err) : tp_fail_memory(err));
    TP_TRY(tp_writer_add_model(&writer, job->model, path, &(tp_save_options){.format = "onnx"}, err));
    tp_quantized_model written = {.path = path,
                                  .label = job->label,
                                  .file_count = tp_outputs_count(writer.outputs),
                                  .source_bytes = tp_onnx_file_bytes(job->flow.onnx),
                                  .bytes = tp_outputs_bytes(writer.outputs)};
    if (job->options.html)
        TP_TRY(tp_onnx_start_page(job, writer.outputs, path, &report, err));
    TP_TRY(tp_stream_run(&writer.stream, err));
    tp_onnx_warn_of_damage(job);
    if (report)
        TP_TRY(tp_report_write(report, err));
    TP_TRY(tp_onnx_summarize(job, &written, result, err));
    return tp_writer_commit(&writer, err);
}

static int run_job(tp_onnx_job *job, const char *location, const char *out, tp_quantize_result **result,
                   tp_error *err)
{
    tp_model *model;
    TP_TRY(check_output_name(out, err));
    TP_TRY(open_model(job, location, &model, err));
    TP_TRY(tp_onnx_job_plan(job, model, err));
    return write_model(job, output_path(job, out), result, err);
}

int tp_quantize_onnx(const char *model, const char *out, const tp_quantize_onnx_options *options,
                     const tp_context *context, tp_quantize_result **result, tp_error *err)
{
    tp_arena arena = {0};
    tp_onnx_job job;
    tp_quantize_result *made = NULL;
    int status = tp_onnx_job_begin(&arena, options, context, &job, err);
    if (status == 0)
        status = run_job(&job, model, out, &made, err);
    tp_arena_free(&arena);
    return tp_quantize_result_hand_over(made, status, result);
}
