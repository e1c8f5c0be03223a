/* One output of the job: from types to a lazy model. */
#include "quantize/gguf/job.h"

#include <inttypes.h>

#include "base/checked.h"
#include "model/to_gguf.h"
#include "report/result.h"

static int check_choice(const tp_gguf_job *job, const tp_weight *weight, tp_type type, tp_error *err)
{
    const tp_tensor *tensor = weight->tensor;
    if (type == tensor->type)
        return 0;
    TP_TRY(tp_tensor_check_decodable(tensor, err));
    if (job->options->allow_requantize || (job->was_packed && !tp_type_is_quantized(type)))
        return 0;
    if (job->was_rounded && tp_type_is_quantized(type))
        return tp_fail_input(
            err,
            "%s: already quantized, in a way that GGUF cannot hold, and a second rounding adds to "
            "the error; start from the float model, or give --allow-requantize",
            job->source->location);
    if (tp_type_is_quantized(tensor->type))
        return tp_tensor_fail(tensor, err, TP_ERR_INPUT,
                              "already quantized, to %s, and a second rounding adds to the error; start from "
                              "the float model, or give --allow-requantize",
                              tp_type_name(tensor->type));
    return 0;
}

/* A dry run only warns, as llama-quantize's does: sizes are asked for before there is a matrix. */
static int check_importance(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    for (size_t i = 0; i < job->network.count; i++) {
        const tp_weight *weight = &job->network.weights[i];
        tp_type type = variant->choices[i].type;
        if (weight->importance || type == weight->tensor->type ||
            !tp_weight_needs_importance(weight, type, variant->preset))
            continue;
        const char *name = type == TP_TYPE_Q2_K ? variant->preset->name : tp_type_name(type);
        if (job->context->dry_run) {
            tp_warn(job->context, "%s will need an importance matrix with an entry for '%s'", name,
                    weight->tensor->name);
            return 0;
        }
        return tp_tensor_fail(weight->tensor, err, TP_ERR_INPUT,
                              "%s needs an importance matrix with an entry for it; %s", name,
                              job->network.has_importance
                                  ? "make one that has it, or give the tensor another type with --tensor-type"
                                  : "give --imatrix or --calibrate, or choose Q2_K or IQ3_S");
    }
    return 0;
}

static int fit_rows(tp_arena *arena, const tp_tensor *tensor, tp_type wanted, tp_choice *choice,
                    tp_error *err)
{
    uint64_t row_length = tp_tensor_row_length(tensor);
    choice->type = tp_type_for_rows(wanted, row_length);
    if (choice->type == wanted)
        return 0;
    choice->note = tp_arena_printf(
        arena, "%s in place of %s, as rows of %" PRIu64 " are not whole blocks of %u",
        tp_type_name(choice->type), tp_type_name(wanted), row_length, tp_type_block_length(wanted));
    return choice->note ? 0 : tp_fail_memory(err);
}

/* A model that is published in these codes, as gpt-oss is in MXFP4, may have no float original. */
static bool keeps_its_codes(const tp_gguf_job *job, const tp_tensor *tensor, tp_type wanted)
{
    if (job->options->allow_requantize || wanted == TP_TYPE_NONE || wanted == tensor->type)
        return false;
    return job->was_packed ? tp_type_is_quantized(tensor->type) && tp_type_is_quantized(wanted)
                           : tensor->type == TP_TYPE_MXFP4;
}

int tp_variant_choose(const tp_gguf_job *job, tp_variant *variant, tp_error *err)
{
    const tp_network *network = &job->network;
    const tp_preset *preset = variant->preset;
    tp_preset_walk walk = {.preset = preset, .network = network};
    variant->choices = TP_NEW_ARRAY(job->arena, tp_choice, network->count);
    if (!variant->choices)
        return tp_fail_memory(err);
    for (size_t i = 0; i < network->count; i++) {
        const tp_weight *weight = &network->weights[i];
        bool copies = preset && preset->base == TP_TYPE_NONE;
        tp_type wanted = copies ? weight->tensor->type : tp_overrides_type(&job->overrides, network, weight);
        if (wanted == TP_TYPE_NONE && preset)
            wanted = job->options->pure ? preset->base : tp_preset_next_type(&walk, weight);
        if (keeps_its_codes(job, weight->tensor, wanted)) {
            wanted = weight->tensor->type;
            variant->choices[i].note = TP_KEPT_QUANTIZED;
        }
        TP_TRY(fit_rows(job->arena, weight->tensor, wanted, &variant->choices[i], err));
        TP_TRY(check_choice(job, weight, variant->choices[i].type, err));
        if (weight->role == TP_ROLE_UNKNOWN && !copies && wanted == weight->tensor->type)
            variant->choices[i].note =
                "kept, as it is not known to be a linear layer's; --tensor-type overrides this";
    }
    return check_importance(job, variant, err);
}

static int add_tensor(const tp_gguf_job *job, tp_variant *variant, size_t index, tp_error *err)
{
    const tp_weight *weight = &job->network.weights[index];
    tp_choice *choice = &variant->choices[index];
    tp_cast_options options = {.importance = weight->importance,
                               .require_finite = true,
                               .watcher = tp_meter_watcher(&choice->meter)};
    const tp_tensor *tensor;
    if (weight->covariance && tp_takes_feedback(weight, choice->type))
        TP_TRY(tp_tensor_round(job->arena, weight->tensor, choice->type, &options, &job->feedback,
                               weight->covariance, &choice->rounding, &tensor, err));
    else
        TP_TRY(tp_tensor_cast(job->arena, weight->tensor, choice->type, &options, &tensor, err));
    return tp_model_add(variant->model, tensor, err);
}

/* Each tensor goes to the file with the number of the one that it came from. */
static int add_tensors_as_split(const tp_gguf_job *job, tp_variant *variant, const tp_gguf_split *split,
                                tp_error *err)
{
    size_t *index_at = TP_NEW_ARRAY(job->arena, size_t, job->source->tensors.count); /* from 1; 0 if pruned */
    if (!index_at)
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->network.count; i++)
        index_at[job->network.weights[i].position] = i + 1;
    for (size_t file = 0, position = 0; file < split->count; file++) {
        for (; position < split->items[file]; position++)
            if (index_at[position])
                TP_TRY(add_tensor(job, variant, index_at[position] - 1, err));
        TP_TRY(TP_PUSH(job->arena, &variant->split, err, variant->model->tensors.count));
    }
    return 0;
}

static int set_keys(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    const tp_metadata *old = &job->network.model->metadata;
    tp_metadata *keys = &variant->model->metadata;
    for (size_t i = 0; i < old->items.count; i++) {
        const tp_metadata_item *item = &old->items.items[i];
        if (strcmp(item->key, TP_LLM_FILE_TYPE_KEY) != 0 &&
            strcmp(item->key, TP_LLM_QUANTIZATION_VERSION_KEY) != 0 &&
            !tp_metadata_find(&job->overrides.keys, item->key))
            TP_TRY(tp_metadata_set(keys, item->key, item->value, err));
    }
    TP_TRY(tp_llm_set_file_type(variant->model, err));
    const tp_value *old_type = tp_metadata_find(old, TP_LLM_FILE_TYPE_KEY);
    if (variant->preset && variant->preset->base != TP_TYPE_NONE)
        TP_TRY(tp_metadata_set_u32(keys, TP_LLM_FILE_TYPE_KEY, variant->preset->file_type, err));
    else if (variant->preset && old_type)
        TP_TRY(tp_metadata_set(keys, TP_LLM_FILE_TYPE_KEY, *old_type, err));
    if (job->network.has_importance)
        TP_TRY(tp_imatrix_record(&job->imatrix, keys, err));
    return tp_metadata_merge(keys, &job->overrides.keys, err);
}

int tp_variant_build(const tp_gguf_job *job, tp_variant *variant, tp_error *err)
{
    variant->split = (tp_gguf_split){0};
    TP_TRY(tp_model_derive(job->arena, job->network.model, &variant->model, err));
    if (job->options->keep_split && job->source->format == &tp_format_gguf) {
        const tp_gguf_files *files = job->source->native;
        TP_TRY(add_tensors_as_split(job, variant, &files->split, err));
        return set_keys(job, variant, err);
    }
    for (size_t i = 0; i < job->network.count; i++)
        TP_TRY(add_tensor(job, variant, i, err));
    TP_TRY(set_keys(job, variant, err));
    return tp_gguf_split_by_size(job->arena, variant->model, job->options->max_shard_size, &variant->split,
                                 err);
}

int tp_variant_watch(const tp_gguf_job *job, tp_variant *variant, tp_error *err)
{
    double values = (double)tp_max(tp_model_value_count(variant->model), 1);
    const char *size = tp_arena_printf(job->arena, "%s, %.2f bits per weight",
                                       tp_size_text(tp_gguf_size(variant->model, &variant->split)).text,
                                       8 * (double)tp_model_bytes(variant->model) / values);
    TP_TRY(size ? tp_report_add_fact(job->page, variant->label, size, err) : tp_fail_memory(err));
    for (size_t i = 0; i < job->network.count; i++) {
        const tp_tensor *tensor = job->network.weights[i].tensor;
        tp_choice *choice = &variant->choices[i];
        tp_report_row row = {.group = job->variants.count > 1 ? variant->label : NULL,
                             .name = tensor->name,
                             .shape = tensor->shape,
                             .exact_type = tensor->type,
                             .approximate_type = choice->type,
                             .note = choice->note};
        TP_TRY(tp_report_add_row(job->page, &row, &choice->meter.tally, err));
    }
    return tp_variant_build(job, variant, err);
}

/* Why some of a tensor was rounded without feedback although the statistics have covariances, or NULL. */
static const char *why_plain(const tp_gguf_job *job, const tp_weight *weight, const tp_choice *choice)
{
    bool is_multiplied = weight->role != TP_ROLE_EMBEDDING || job->network.tied;
    if (!weight->covariance && job->imatrix.statistics.covariances.count && is_multiplied &&
        tp_takes_feedback(weight, choice->type))
        return "is missing";
    return choice->rounding.flaw;
}

static int make_note(const tp_gguf_job *job, const tp_weight *weight, const tp_choice *choice,
                     const char **note, tp_error *err)
{
    const char *why = why_plain(job, weight, choice);
    *note = choice->note;
    if (!why)
        return 0;
    bool is_partly = tp_meter_read(&choice->rounding.output).signal > 0;
    *note =
        tp_arena_printf(job->arena, "%s%s%s without error feedback, as the covariance %s", *note ? *note : "",
                        *note ? "; " : "", is_partly ? "some experts rounded" : "rounded", why);
    return *note ? 0 : tp_fail_memory(err);
}

tp_quantized_tensor tp_choice_result(const tp_choice *choice, const tp_tensor *source)
{
    tp_error_sums sums = tp_meter_read(&choice->meter), output = tp_meter_read(&choice->rounding.output);
    return (tp_quantized_tensor){.name = source->name,
                                 .source_type = source->type,
                                 .type = choice->type,
                                 .rank = source->shape.rank,
                                 .shape = source->shape.dims,
                                 .value_count = source->count,
                                 .bytes = tp_type_bytes(choice->type, source->count),
                                 .signal = sums.signal,
                                 .noise = sums.noise,
                                 .output_signal = output.signal,
                                 .output_noise = output.noise};
}

int tp_variant_report(const tp_gguf_job *job, const tp_variant *variant, tp_quantize_result *result,
                      tp_error *err)
{
    for (size_t i = 0; i < job->network.count; i++) {
        const tp_tensor *source = job->network.weights[i].tensor;
        const tp_choice *choice = &variant->choices[i];
        tp_quantized_tensor tensor = tp_choice_result(choice, source);
        TP_TRY(make_note(job, &job->network.weights[i], choice, &tensor.note, err));
        TP_TRY(tp_quantize_result_add_tensor(result, &tensor, err));
    }
    return 0;
}
