/* transformers loads fewer of these folders than the servers do, and where it finds no tensor for a layer it
 * carries on with random weights. Such a folder must be refused, or must make it stop. */
#include "quantize/safetensors/job.h"

static const tp_layer *find_expert(const tp_serving_job *job, tp_layer_kind kind)
{
    uint64_t expert;
    const char *rest;
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        if (layer->kind == kind && tp_expert_of_name(layer->module, &expert, &rest))
            return layer;
    return NULL;
}

static int stop_transformers(tp_serving_job *job, const char *layers, const char *way_on, tp_error *err)
{
    const char *reason = tp_arena_printf(
        job->arena, "transformers would put random weights in place of the %s; %s", layers, way_on);
    if (!reason)
        return tp_fail_memory(err);
    if (job->context->allow_mismatch)
        return tp_mismatch(job->context, err, "%s", reason);
    tp_info(job->context, "config.json makes from_pretrained stop, as %s", reason);
    job->checkpoint.changes.stops_transformers = reason;
    return 0;
}

static int check_compressed_tensors(tp_serving_job *job, tp_error *err)
{
    const tp_scheme *scheme = job->scheme;
    const tp_expert_loading loading = job->mixture ? job->mixture->loading : TP_JOINS_EXPERTS;
    if (job->has_conv1d)
        return stop_transformers(job, "Conv1D layers",
                                 "load this folder in vLLM or SGLang, or quantize with --to gptq", err);
    if (loading == TP_KEEPS_EXPERTS_APART)
        return 0;
    const tp_layer *in_float = find_expert(job, TP_LAYER_FLOAT);
    if (in_float)
        TP_TRY(
            tp_mismatch(job->context, err,
                        "%s would stay float, but in compressed-tensors transformers puts random weights in "
                        "place of float experts; quantize them all, or use --to gptq",
                        in_float->module));
    if (!find_expert(job, TP_LAYER_QUANTIZED))
        return 0;
    if (loading == TP_MISSES_EXPERTS)
        return stop_transformers(
            job, "experts", "load this folder in vLLM or SGLang, or quantize with --exclude experts", err);
    if (scheme->in_experts == TP_EXPERTS_FAIL)
        tp_warn(job->context, "transformers cannot load experts in %s; it takes FP8_DYNAMIC, W8A16 and W4A16",
                scheme->name);
    if (scheme->in_experts != TP_EXPERTS_LOAD_WRONGLY)
        return 0;
    return tp_mismatch(
        job->context, err,
        "transformers drops the global scale of experts in %s, and gives garbage; use W4A16 or MXFP4A16",
        scheme->name);
}

/* transformers has a block's experts in two tensors, and knows no GPTQ or AWQ for those. */
static int check_gptq_or_awq(tp_serving_job *job, tp_error *err)
{
    const bool is_awq = job->scheme->layout == TP_LAYOUT_AWQ;
    if (job->has_conv1d && is_awq)
        return stop_transformers(job, "Conv1D layers", "load this folder in vLLM, SGLang or GPTQModel", err);
    if (job->float_experts.count)
        tp_warn(job->context,
                "load this folder in vLLM, SGLang or transformers: GPTQModel and auto-round may "
                "miss experts that are in one tensor, and give garbage");
    const bool misses_floats = job->mixture && job->mixture->loading != TP_JOINS_EXPERTS;
    if (!find_expert(job, TP_LAYER_QUANTIZED) && !(misses_floats && find_expert(job, TP_LAYER_FLOAT)))
        return 0;
    /* auto-round takes Llama 4's experts apart only in the model with a tower. */
    const bool suits_auto_round = !is_awq && !tp_string_is(tp_serving_model_type(job), "llama4_text");
    const char *way_on =
        tp_arena_printf(job->arena, "load this folder in vLLM%s%s",
                        job->mixture && job->mixture->fails_in_gptqmodel ? " or SGLang (not in GPTQModel)"
                                                                         : ", SGLang or GPTQModel",
                        suits_auto_round ? ", or with an AutoRoundConfig and transformers_weights=None" : "");
    return way_on ? stop_transformers(job, "experts", way_on, err) : tp_fail_memory(err);
}

int tp_serving_check_loaders(tp_serving_job *job, tp_error *err)
{
    if (job->scheme->layout == TP_LAYOUT_MLX)
        return 0;
    return job->scheme->layout == TP_LAYOUT_COMPRESSED_TENSORS ? check_compressed_tensors(job, err)
                                                               : check_gptq_or_awq(job, err);
}
