/* The target for servers and MLX: a Hugging Face folder whose linear layers are codes and scales. */
#include "base/checked.h"
#include "base/path.h"
#include "format/shard_name.h"
#include "model/lora/lora.h"
#include "model/side_files.h"
#include "quantize/safetensors/job.h"

#define DEFAULT_SHARD_SIZE 5000000000

static int check_group(const tp_scheme *scheme, unsigned group, tp_error *err)
{
    if (group && scheme->has_fixed_group && group != scheme->group)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s has groups of its own; leave out --group-size",
                       scheme->name);
    if (group && !scheme->has_fixed_group && group != 32 && group != 64 && group != 128)
        return tp_fail(err, TP_ERR_ARGUMENT, "--group-size is 32, 64 or 128, which loaders take, and not %u",
                       group);
    return 0;
}

static int begin(tp_quantize_job *driver, tp_error *err)
{
    const tp_quantize_options *options = driver->options;
    tp_serving_job *job = driver->state;
    *job = (tp_serving_job){.arena = driver->arena, .options = options, .context = driver->context};
    TP_TRY(tp_scheme_find(options->layout, options->type ? options->type : "", &job->scheme, err));
    TP_TRY(check_group(job->scheme, options->block_size, err));
    TP_TRY(tp_calibrated_begin(driver, &job->calibrated, err));
    TP_TRY(tp_quantize_check_parts(driver, options->max_shard_size, err));
    TP_TRY(tp_quantize_add_output(driver, job->scheme->name, job->scheme->name, err));
    return options->imatrix
               ? tp_imatrix_load(job->arena, options->imatrix, NULL, NULL, job->context, &job->imatrix, err)
               : 0;
}

static bool is_wide_float(tp_type type)
{
    return type == TP_TYPE_BF16 || type == TP_TYPE_F16 || type == TP_TYPE_F32;
}

/* Loaders cast the scales to the config's type. */
static tp_type float_type_of(const tp_serving_job *job)
{
    const tp_json *name = tp_serving_setting(job, "dtype");
    tp_type type =
        tp_type_from_name(tp_json_string(name ? name : tp_serving_setting(job, "torch_dtype")).data);
    const tp_model *stored = job->checkpoint.stored;
    for (size_t i = 0; i < stored->tensors.count && !is_wide_float(type); i++)
        if (stored->tensors.items[i]->shape.rank == 2)
            type = stored->tensors.items[i]->type;
    return is_wide_float(type) ? type : TP_TYPE_BF16;
}

static int check_not_quantized(const tp_serving_job *job, tp_error *err)
{
    const tp_checkpoint *checkpoint = &job->checkpoint;
    bool is_quantized = checkpoint->changes.dequantized || checkpoint->requantizes;
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        is_quantized |=
            (layer->kind == TP_LAYER_QUANTIZED && tp_type_block_bytes(layer->tensor->type) == 1) ||
            tp_layer_source(job, layer)->type == TP_TYPE_MXFP4;
    if (!is_quantized || job->options->allow_requantize)
        return 0;
    return tp_fail_input(err,
                         "%s: is quantized already, and would lose more; start from the original, or give "
                         "--allow-requantize",
                         checkpoint->stored->location);
}

static int open_checkpoint(tp_quantize_job *driver, tp_error *err)
{
    tp_serving_job *job = driver->state;
    tp_checkpoint *checkpoint = &job->checkpoint;
    *checkpoint = tp_serving_source(driver);
    TP_TRY(tp_checkpoint_merge_adapters(checkpoint, err));
    TP_TRY(tp_checkpoint_require_values(checkpoint, err));
    const tp_model *stored = checkpoint->stored;
    bool is_folder = tp_path_is_folder(stored->path) || tp_ends_with_nocase(stored->path, TP_INDEX_SUFFIX);
    if (!is_folder || !checkpoint->config || stored->format == tp_format_for_extension("gguf"))
        return tp_fail_input(err,
                             "%s: --to %s needs the folder of a Hugging Face model, with its config.json",
                             stored->location, tp_layout_name(job->scheme->layout));
    if (tp_path_same_file(stored->folder, driver->outputs.items[0].path))
        return tp_fail(err, TP_ERR_ARGUMENT, "%s is the model's own folder; write to another one",
                       driver->outputs.items[0].path);
    job->float_type = float_type_of(job);
    return 0;
}

/* The type of the codes, as near as one of ours says it. */
static tp_type type_of(const tp_serving_job *job, const tp_layer *layer)
{
    const tp_scheme *scheme = job->scheme;
    if (layer->kind != TP_LAYER_QUANTIZED && tp_layer_source(job, layer)->type == TP_TYPE_MXFP4)
        return job->float_type;
    if (layer->kind != TP_LAYER_QUANTIZED) /* a dequantized weight is in F32 */
        return job->checkpoint.changes.dequantized && layer->module && layer->tensor->type == TP_TYPE_F32
                   ? job->float_type
                   : layer->tensor->type;
    if (scheme->kind == TP_CODE_E2M1)
        return TP_TYPE_F4;
    if (scheme->storage->parts[TP_PART_CODES].packing == TP_PACK_NONE ||
        (scheme->bits != 4 && scheme->bits != 8))
        return scheme->storage->parts[TP_PART_CODES].type;
    return scheme->bits == 4 ? TP_TYPE_U4 : TP_TYPE_U8;
}

static int add_layer(const tp_quantize_job *driver, tp_layer *layer, tp_model *model, tp_error *err)
{
    const tp_serving_job *job = driver->state;
    const tp_tensor *tensor = layer->tensor;
    tp_report_row row = {NULL, tensor->name, tensor->shape, tensor->type, type_of(job, layer), layer->note};
    if (driver->page)
        TP_TRY(tp_report_add_row(driver->page, &row, &layer->meter.tally, err));
    if (layer->kind == TP_LAYER_QUANTIZED)
        return tp_serving_encode(job, layer, model, err);
    if (row.approximate_type != tensor->type)
        TP_TRY(tp_tensor_cast(job->arena, tensor, row.approximate_type,
                              &(tp_cast_options){.require_finite = true}, &tensor, err));
    layer->bytes = tensor->bytes;
    return tp_model_add(model, tensor, err);
}

static int add_files(tp_quantize_job *driver, const tp_model *model, tp_error *err)
{
    const tp_serving_job *job = driver->state;
    tp_quantize_output *output = &driver->outputs.items[0];
    tp_writer *writer = &driver->writer;
    const uint64_t shard_size = job->options->max_shard_size;
    const tp_save_options options = {.format = "safetensors",
                                     .max_shard_size = shard_size ? shard_size : DEFAULT_SHARD_SIZE};
    const char *folder = tp_arena_printf(job->arena, "%s/", output->path);
    const size_t first = tp_outputs_count(writer->outputs);
    TP_TRY(folder ? tp_writer_add_model(writer, model, folder, &options, err) : tp_fail_memory(err));
    const size_t files = tp_outputs_count(writer->outputs) - first;
    output->written.file_count = files > 1 ? files - 1 : files; /* the index aside */
    output->written.source_bytes = tp_model_bytes(job->checkpoint.stored);
    output->written.bytes = tp_model_bytes(model);

    tp_checkpoint checkpoint = job->checkpoint;
    checkpoint.changes.dequantized = true; /* whatever it says of an earlier quantization goes */
    TP_TRY(tp_serving_describe(job, &checkpoint.changes.added, err));
    return tp_copy_side_files(writer, &checkpoint, output->path, TP_TYPE_NONE, err);
}

static int plan(tp_quantize_job *driver, tp_error *err)
{
    tp_serving_job *job = driver->state;
    tp_model *model;
    TP_TRY(open_checkpoint(driver, err));
    TP_TRY(tp_serving_arrange_matrices(job, err));
    TP_TRY(tp_serving_choose_layers(job, err));
    TP_TRY(check_not_quantized(job, err));
    TP_TRY(tp_serving_fit_shapes(job, err));
    TP_TRY(tp_serving_restore_floats(job, err));
    TP_TRY(tp_serving_check_loaders(job, err));
    if (job->options->calibrate || job->options->imatrix)
        TP_TRY(tp_serving_find_statistics(driver, err));
    if (job->scheme->layout == TP_LAYOUT_MLX)
        TP_TRY(tp_serving_stack_experts(job, err));
    if (job->scheme->storage->global_scale)
        TP_TRY(tp_serving_fuse_units(job, err));
    TP_TRY(tp_model_derive(job->arena, job->checkpoint.values, &model, err));
    for (tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        TP_TRY(add_layer(driver, layer, model, err));
    return add_files(driver, model, err);
}

static int summarize(tp_quantize_job *driver, size_t output, tp_error *err)
{
    const tp_serving_job *job = driver->state;
    (void)output;
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++) {
        const char *flaw = layer->lacks_covariance ? "is missing" : layer->rounding.flaw, *note = layer->note;
        if (flaw && !(note = tp_arena_printf(job->arena,
                                             "rounded without error feedback, as the covariance %s", flaw)))
            return tp_fail_memory(err);
        const tp_tensor *source = layer->tensor;
        tp_error_sums sums = tp_meter_read(&layer->meter), outputs = tp_meter_read(&layer->rounding.output);
        tp_quantized_tensor tensor = {
            source->name,       source->type,  type_of(job, layer), source->shape.rank,
            source->shape.dims, source->count, layer->bytes,        sums.signal,
            sums.noise,         note,          outputs.signal,      outputs.noise};
        TP_TRY(tp_quantize_result_add_tensor(driver->result, &tensor, err));
    }
    return 0;
}

const tp_quantize_target tp_target_safetensors = {
    .name = "serving",
    .model_noun = "quantized safetensors",
    .types = "a SCHEME such as W4A16",
    .writes_folder = true,
    .state_size = sizeof(tp_serving_job),
    .knows_type = tp_is_scheme,
    .begin = begin,
    .plan = plan,
    .summarize = summarize,
};
