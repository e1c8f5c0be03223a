/* The ONNX target. */
#include "quantize/onnx/onnx.h"

#include "quantize/onnx/job.h"
#include "quantize/target.h"

int tp_onnx_check_options(tp_arena *arena, const tp_quantize_options *options, tp_error *err)
{
    if (options && (options->calibration.data || options->has_min_snr))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "only 'quantize' takes samples to quantize with; package its output");
    return tp_onnx_job_begin(arena, options, NULL, &(tp_onnx_job){0}, err);
}

int tp_onnx_quantize(tp_model *model, const tp_quantize_options *options, const tp_context *context,
                     tp_onnx_quantized *quantized, tp_error *err)
{
    tp_onnx_job job;
    TP_TRY(tp_onnx_job_begin(model->arena, options, context, &job, err));
    TP_TRY(tp_onnx_job_plan(&job, model, err));
    *quantized = (tp_onnx_quantized){job.label, job.changed, job.shares_ranges};
    return 0;
}

static bool knows_type(const char *word)
{
    tp_type type = tp_type_from_name(word);
    return type == TP_TYPE_I8 || type == TP_TYPE_I4 || type == TP_TYPE_F16;
}

static int begin(tp_quantize_job *job, tp_error *err)
{
    tp_onnx_job *onnx = job->state;
    TP_TRY(tp_onnx_job_begin(job->arena, job->options, job->context, onnx, err));
    return tp_quantize_add_output(job, onnx->label, onnx->label, err);
}

static int plan(tp_quantize_job *job, tp_error *err)
{
    tp_onnx_job *onnx = job->state;
    tp_quantize_output *output = &job->outputs.items[0];
    tp_outputs *files = job->writer.outputs;
    size_t others = tp_outputs_count(files);
    onnx->files = files;
    TP_TRY(tp_onnx_job_plan(onnx, job->source, err));
    output->written.measured = onnx->measured;
    TP_TRY(tp_writer_add_model(&job->writer, onnx->model, output->path, &(tp_save_options){.format = "onnx"},
                               err));
    output->written.file_count = tp_outputs_count(files) - others;
    output->written.source_bytes = tp_onnx_file_bytes(onnx->flow.onnx);
    output->written.bytes = tp_outputs_bytes(files); /* the page is still empty */
    return job->page ? tp_onnx_add_rows(onnx, job->page, err) : 0;
}

static int summarize(tp_quantize_job *job, size_t output, tp_error *err)
{
    (void)output;
    return tp_onnx_summarize(job->state, job->result, err);
}

static const tp_advice advice[] = {
    {"convolutions need", "either makes them a quarter as large, and --input_data faster too"},
    {"lose too much", "a lower --min-snr, a wider type or int8 --weights-only would take more of them"},
    {"cluded", "narrow --exclude, or widen --include"},
    {"in float32",
     "int8 --weights-only shrinks the weights of products and convolutions, and computes in floats"},
    {"of the main graph", "int8 --weights-only takes the other convolutions too"},
    {"only float32", "start from a float32 export, or try int8 --weights-only"},
    {"more than two dimensions", "try int8 --weights-only, or fp16"},
    {"on the samples", "give samples that are like the real inputs"},
    {"stays float", "fp16 halves most weights that the integer types pass over"},
    {0},
};

const tp_quantize_target tp_target_onnx = {
    .name = "onnx",
    .model_noun = "an ONNX model",
    .types = "int8, int4 or fp16",
    .formats = {&tp_format_onnx},
    .is_graph = true,
    .advice = advice,
    .state_size = sizeof(tp_onnx_job),
    .knows_type = knows_type,
    .begin = begin,
    .plan = plan,
    .summarize = summarize,
};
