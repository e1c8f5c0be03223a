#include "quantize/onnx/job.h"

#include <inttypes.h>

#include "base/words.h"

enum {
    DEFAULT_BLOCK = 32,
    SMALLEST_BLOCK = 16,
    LARGEST_BLOCK = 256,
    OLDEST_OPSET = 7,
    OLDEST_STATIC_OPSET = 10
};

static int choose_method(tp_onnx_job *job, tp_error *err)
{
    const tp_quantize_options *options = &job->options;
    const char *word = options->type ? options->type : "";
    tp_type type = tp_type_from_name(word);
    if (type == TP_TYPE_I8) {
        bool is_static = options->calibration.data && !options->dynamic;
        job->method = options->weights_only ? TP_ONNX_WEIGHTS_ONLY
                      : is_static           ? TP_ONNX_STATIC
                                            : TP_ONNX_DYNAMIC;
        job->label = "int8";
    } else if (type == TP_TYPE_I4) {
        job->method = TP_ONNX_FOUR_BITS;
        job->label = "int4";
    } else if (type == TP_TYPE_F16) {
        job->method = TP_ONNX_FP16;
        job->label = "fp16";
    } else {
        return tp_fail(err, TP_ERR_ARGUMENT, "the type of an ONNX model is int8, int4 or fp16, not '%s'",
                       word);
    }
    return 0;
}

static int check_options(const tp_onnx_job *job, tp_error *err)
{
    const tp_quantize_options *options = &job->options;
    unsigned block = options->block_size;
    if (options->weights_only && job->method != TP_ONNX_WEIGHTS_ONLY)
        return tp_fail(err, TP_ERR_ARGUMENT, "--weights-only goes with int8, not with %s", job->label);
    if (options->dynamic && job->method != TP_ONNX_DYNAMIC)
        return tp_fail(err, TP_ERR_ARGUMENT, "--dynamic goes with int8, and not with --weights-only");
    if ((options->full_range || options->no_bias_correction) && job->method != TP_ONNX_STATIC)
        return tp_fail(err, TP_ERR_ARGUMENT, "--%s goes with static int8, which --input_data asks for",
                       options->full_range ? "full-range" : "no-bias-correction");
    if (options->memory && (job->method != TP_ONNX_FOUR_BITS || !options->calibration.data))
        return tp_fail(err, TP_ERR_ARGUMENT, "--memory goes with int4 and --input_data");
    if ((block || options->asymmetric || options->float_inputs) && job->method != TP_ONNX_FOUR_BITS)
        return tp_fail(err, TP_ERR_ARGUMENT, "--%s goes with int4, not with %s",
                       block                 ? "block-size"
                       : options->asymmetric ? "asymmetric"
                                             : "float-inputs",
                       job->label);
    if (block && (block < SMALLEST_BLOCK || block > LARGEST_BLOCK || (block & (block - 1))))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "ONNX Runtime cannot run a block size of %u; --block-size is 16, 32, 64, 128 or 256",
                       block);
    return 0;
}

int tp_onnx_job_begin(tp_arena *arena, const tp_quantize_options *options, const tp_context *context,
                      tp_onnx_job *job, tp_error *err)
{
    *job = (tp_onnx_job){.arena = arena, .context = tp_context_or_default(context)};
    if (options)
        job->options = *options;
    TP_TRY(choose_method(job, err));
    TP_TRY(check_options(job, err));
    if (!job->options.block_size)
        job->options.block_size = DEFAULT_BLOCK;
    return tp_onnx_patterns_compile(job, err);
}

static bool computes_on_codes(const char *name)
{
    static const char *const marks[] = {"Quantize",
                                        "Dequantize",
                                        "QLinear",
                                        "QGemm",
                                        "QAttention",
                                        "QMoE",
                                        "QOrdered",
                                        "MatMulInteger",
                                        "ConvInteger",
                                        "MatMulNBits",
                                        "MatMulBnb4",
                                        "DynamicQuantize",
                                        "GatherBlockQuantized"};
    return tp_fits_any(name, tp_starts_with, TP_WORDS(marks));
}

static int check_is_float(const tp_onnx_job *job, tp_error *err)
{
    for (size_t i = 0; i < job->flow.nodes.count; i++) {
        const tp_onnx_node *node = job->flow.nodes.items[i];
        const char *domain = tp_onnx_domain(node->proto), *name = tp_onnx_operator(node->proto);
        if ((!*domain || strcmp(domain, ONNX_RUNTIME_DOMAIN) == 0) && computes_on_codes(name))
            return tp_fail_input(
                err, "the model is already quantized: node '%s' is a %s; start from the float model",
                tp_onnx_label(node), name);
    }
    for (size_t i = 0; i < job->model->tensors.count; i++) {
        const tp_tensor *tensor = job->model->tensors.items[i];
        if (tp_type_is_integer(tensor->type) && tp_ends_with(tensor->name, "_quantized"))
            return tp_fail_input(
                err, "the model is already quantized: '%s' holds integers; start from the float model",
                tensor->name);
    }
    return 0;
}

static int fail_for_nothing(const tp_onnx_job *job, tp_error *err)
{
    const tp_weight_plan *largest = NULL;
    for (size_t i = 0; i < job->weight_plans.count; i++)
        if (!largest || job->weight_plans.items[i]->bytes > largest->bytes)
            largest = job->weight_plans.items[i];
    if (!largest)
        return tp_fail_input(err, "there is nothing to quantize: the model has no float weights");
    if (job->method == TP_ONNX_FP16 && largest->type == TP_TYPE_F16)
        return tp_fail_input(err, "there is nothing to quantize: the model is already float16");
    return tp_fail_input(err, "there is nothing to quantize to %s; the largest weight, '%s', %s", job->label,
                         largest->source->name, largest->note);
}

static int check_opset(const tp_onnx_job *job, tp_error *err)
{
    int64_t opset = job->flow.opset;
    if (opset >= (job->method == TP_ONNX_STATIC ? OLDEST_STATIC_OPSET : OLDEST_OPSET))
        return 0;
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "opset %" PRId64
                   " is older than %s supports; raise it to %d or more with onnx.version_converter",
                   opset, opset < OLDEST_OPSET ? "ONNX Runtime" : "static int8",
                   job->method == TP_ONNX_STATIC ? OLDEST_STATIC_OPSET : OLDEST_OPSET);
}

int tp_onnx_job_index(tp_onnx_job *job, tp_onnx *onnx, tp_error *err)
{
    TP_TRY(tp_dataflow_read(onnx, onnx->graph, &job->flow, err));
    job->reasons = TP_NEW_ARRAY(job->arena, const char *, job->flow.values.count);
    return job->reasons ? 0 : tp_fail_memory(err);
}

int tp_onnx_job_rewrite(tp_onnx_job *job, tp_error *err)
{
    if (job->method == TP_ONNX_FP16)
        return tp_onnx_plan_fp16(job, err);
    return job->method == TP_ONNX_STATIC ? tp_onnx_plan_qdq(job, err) : tp_onnx_plan_integers(job, err);
}

static int learn_from_samples(tp_onnx_job *job, tp_error *err)
{
    TP_TRY(check_opset(job, err));
    TP_TRY(tp_onnx_open_samples(job, err));
    if (job->method == TP_ONNX_STATIC) {
        TP_TRY(tp_onnx_find_layers(job, err));
        TP_TRY(tp_onnx_measure_layers(job, err));
        TP_TRY(tp_onnx_encode_layers(job, err));
    } else if (job->method == TP_ONNX_FOUR_BITS) {
        TP_TRY(tp_onnx_round_with_feedback(job, err));
    } else if (job->method == TP_ONNX_FP16) {
        TP_TRY(tp_onnx_measure_peaks(job, err));
    }
    return tp_onnx_choose_floats(job, err);
}

static int plan(tp_onnx_job *job, tp_error *err)
{
    tp_onnx *onnx = tp_onnx_of(job->model);
    if (tp_message_has(onnx->root, ONNX_MODEL_TRAINING))
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the model has a training graph; export it for inference");
    TP_TRY(tp_onnx_job_index(job, onnx, err));
    if (job->flow.damage)
        return tp_fail_input(err, "%s", job->flow.damage);
    TP_TRY(check_is_float(job, err));
    TP_TRY(tp_onnx_patterns_check(job, err));
    if (job->options.calibration.data)
        TP_TRY(learn_from_samples(job, err));
    TP_TRY(tp_onnx_job_rewrite(job, err));
    job->changed = job->weight_plans.count;
    TP_TRY(tp_onnx_list_leftovers(job, err));
    if (job->changed == 0)
        return fail_for_nothing(job, err);
    TP_TRY(check_opset(job, err));
    return tp_dataflow_apply(&job->flow, err);
}

int tp_onnx_job_plan(tp_onnx_job *job, tp_model *model, tp_error *err)
{
    job->model = model;
    int status = plan(job, err);
    return tp_error_at(err, status, "%s", model->location);
}
