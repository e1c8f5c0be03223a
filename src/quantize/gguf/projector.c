/* The job's vision projector: one more output, in a single type. */
#include "quantize/gguf/job.h"

#include "model/to_gguf.h"
#include "report/result.h"

int tp_projector_check_options(const tp_quantize_options *options, const tp_context *context, tp_error *err)
{
    tp_type type = options->mmproj_type;
    const char *conflict = NULL;
    if (type != TP_TYPE_NONE && !options->mmproj)
        conflict = "--mmproj-type needs --mmproj FILE";
    else if (type != TP_TYPE_NONE && type != TP_TYPE_F32 && type != TP_TYPE_F16 && type != TP_TYPE_BF16 &&
             type != TP_TYPE_Q8_0)
        conflict = "--mmproj-type must be F32, F16, BF16 or Q8_0";
    else if (options->mmproj && tp_context_works_by_shard(context))
        conflict = "--mmproj is one more file, so it does not go with --part or --resume";
    return conflict ? tp_fail(err, TP_ERR_ARGUMENT, "%s", conflict) : 0;
}

/* A projector is small, and suffers more from rounding than the text model. */
static tp_type choose_type(const tp_gguf_job *job)
{
    const tp_preset *preset = job->variants.count == 1 ? job->variants.items[0].preset : NULL;
    if (job->options->mmproj_type != TP_TYPE_NONE)
        return job->options->mmproj_type;
    bool is_wide = preset && (preset->base == TP_TYPE_F32 || preset->base == TP_TYPE_BF16);
    return is_wide ? preset->base : TP_TYPE_F16;
}

/* llama.cpp transposes Gemma's projection at run time, which blocks do not allow. */
static tp_type type_of(const tp_tensor *tensor, tp_type wanted)
{
    if (!tp_llm_is_matrix(tensor) || strcmp(tensor->name, "mm.input_projection.weight") == 0)
        return TP_TYPE_F32;
    return tp_type_for_rows(wanted, tp_tensor_row_length(tensor));
}

int tp_projector_build(tp_gguf_job *job, tp_error *err)
{
    const tp_model *source = job->projector_source;
    tp_variant *projector = &job->projector;
    tp_type type = choose_type(job);
    projector->label = tp_arena_printf(job->arena, "%s projector", tp_preset_of_type(type)->name);
    projector->choices = TP_NEW_ARRAY(job->arena, tp_choice, source->tensors.count);
    if (!projector->label || !projector->choices)
        return tp_fail_memory(err);
    TP_TRY(tp_model_derive(job->arena, source, &projector->model, err));
    for (size_t i = 0; i < source->tensors.count; i++) {
        const tp_tensor *tensor = source->tensors.items[i];
        tp_choice *choice = &projector->choices[i];
        tp_cast_options options = {.require_finite = true, .watcher = tp_meter_watcher(&choice->meter)};
        choice->type = type_of(tensor, type);
        TP_TRY(tp_tensor_cast(job->arena, tensor, choice->type, &options, &tensor, err));
        TP_TRY(tp_model_add(projector->model, tensor, err));
    }
    TP_TRY(tp_metadata_merge(&projector->model->metadata, &source->metadata, err));
    TP_TRY(tp_llm_set_file_type(projector->model, err));
    return tp_gguf_split_by_size(job->arena, projector->model, 0, &projector->split, err);
}

int tp_projector_report(const tp_gguf_job *job, tp_quantize_result *result, tp_error *err)
{
    for (size_t i = 0; i < job->projector_source->tensors.count; i++) {
        tp_quantized_tensor tensor =
            tp_choice_result(&job->projector.choices[i], job->projector_source->tensors.items[i]);
        TP_TRY(tp_quantize_result_add_tensor(result, &tensor, err));
    }
    return 0;
}
