/* The GGUF target: choose a type for each tensor, and stream every output from one read. */
#include <math.h>

#include "base/checked.h"
#include "format/ggml/ggml.h"
#include "format/shard_name.h"
#include "model/to_gguf.h"
#include "quantize/gguf/job.h"
#include "quantize/gguf/rescale.h"
#include "quantize/gguf/ternary.h"
#include "quantize/target.h"

static bool is_given(const char *const *list)
{
    return list && *list;
}

static int check_options(const tp_quantize_options *options, tp_error *err)
{
    int goals = (options->type != NULL) + (options->target_size != 0) + (options->target_bpw != 0);
    const char *conflict = NULL;
    if (goals != 1)
        conflict = "give exactly one of a TYPE, --target-size and --target-bpw";
    else if (options->target_bpw < 0 || !isfinite(options->target_bpw))
        conflict = "--target-bpw must be above 0";
    else if (options->pure && !options->type)
        conflict = "--pure needs a TYPE, and does not go with a target";
    else if (is_given(options->include_weights) && is_given(options->exclude_weights))
        conflict = "--include-weights and --exclude-weights do not go together";
    else if ((is_given(options->include_weights) || is_given(options->exclude_weights)) &&
             !options->imatrix && !options->calibrate)
        conflict =
            "--include-weights and --exclude-weights select entries of an --imatrix, and none is given";
    else if (options->keep_split && options->max_shard_size)
        conflict = "--keep-split and --max-shard-size do not go together";
    return conflict ? tp_fail(err, TP_ERR_ARGUMENT, "%s", conflict) : 0;
}

static bool knows_type(const char *word)
{
    const char *name;
    tp_error ignored;
    return tp_quantize_preset_name(word, &name, &ignored) != TP_ERR_ARGUMENT;
}

static int add_variant(tp_quantize_job *job, const tp_preset *preset, const char *tag, tp_error *err)
{
    tp_gguf_job *gguf = job->state;
    tp_variant variant = {.preset = preset, .label = preset ? preset->name : "measured mix"};
    for (size_t i = 0; i < gguf->variants.count; i++)
        if (gguf->variants.items[i].preset == preset)
            return tp_fail(err, TP_ERR_ARGUMENT, "the type %s is given twice", variant.label);
    TP_TRY(tp_quantize_add_output(job, tag, variant.label, err));
    return TP_PUSH(job->arena, &gguf->variants, err, variant);
}

static int list_variants(tp_quantize_job *job, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    if (options->target_size)
        return add_variant(job, NULL, "mix", err);
    char *rest = options->type
                     ? tp_arena_strdup(job->arena, options->type)
                     : tp_arena_printf(job->arena, "%sbpw", tp_double_text(options->target_bpw).text);
    if (!rest)
        return tp_fail_memory(err);
    if (!options->type)
        return add_variant(job, NULL, rest, err);
    while (rest) {
        const char *word = strsep(&rest, ","), *spelling;
        const tp_preset *preset;
        TP_TRY(tp_preset_find(word + strspn(word, " "), &preset, &spelling, err));
        TP_TRY(add_variant(job, preset, spelling, err));
    }
    return 0;
}

static int begin(tp_quantize_job *job, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    tp_gguf_job *gguf = job->state;
    *gguf = (tp_gguf_job){.arena = job->arena, .options = options, .context = job->context};
    TP_TRY(check_options(options, err));
    TP_TRY(tp_projector_check_options(options, job->context, err));
    TP_TRY(tp_calibrated_begin(job, &gguf->calibrated, err));
    TP_TRY(tp_quantize_check_parts(job, options->max_shard_size || options->keep_split, err));
    TP_TRY(list_variants(job, err));
    job->title = tp_arena_printf(job->arena, "Quantization to %s",
                                 gguf->variants.count > 1 ? options->type : gguf->variants.items[0].label);
    TP_TRY(job->title ? tp_overrides_parse(job->arena, options, &gguf->overrides, err) : tp_fail_memory(err));
    if (!options->imatrix)
        return 0;
    return tp_imatrix_load(job->arena, options->imatrix, options->include_weights, options->exclude_weights,
                           job->context, &gguf->imatrix, err);
}

static uint64_t longest_covariance(const tp_network *network)
{
    uint64_t longest = 0;
    for (size_t i = 0; i < network->count; i++)
        if (network->weights[i].covariance)
            longest = tp_max(longest, network->weights[i].covariance->length);
    return longest;
}

static int open_network(tp_quantize_job *driver, tp_error *err)
{
    tp_gguf_job *job = driver->state;
    tp_model *source = driver->source;
    const tp_quantize_options *options = job->options;
    tp_network *network = &job->network;
    tp_model *gguf;
    job->source = source;
    tp_checkpoint checkpoint = {job->arena,
                                job->context,
                                source,
                                .pre = options->pre,
                                .writes_projector = options->mmproj != NULL,
                                .recipe = options->recipe,
                                .edits = job->overrides.edits.items,
                                .edit_count = job->overrides.edits.count,
                                .loras = options->loras,
                                .base = options->base};
    TP_TRY(tp_checkpoint_to_gguf(&checkpoint, &gguf, err));
    job->was_packed = checkpoint.changes.dequantized;
    job->was_rounded = checkpoint.requantizes;
    if (tp_string_is(tp_value_string(tp_metadata_find(&gguf->metadata, "general.type")), "imatrix"))
        return tp_fail_input(err, "%s: an importance matrix, not a model; give it with --imatrix",
                             source->location);
    if (gguf->tensors.count == 0)
        return tp_fail_input(err, "%s: holds no tensors to quantize", source->location);
    job->projector_source = checkpoint.projector;
    TP_TRY(tp_network_open(job->arena, gguf, network, err));
    if (options->calibrate)
        TP_TRY(tp_calibrated_measure(driver, &job->calibrated, gguf, &job->imatrix, err));
    if (job->imatrix.entries)
        TP_TRY(tp_imatrix_attach(&job->imatrix, network, job->context, err));
    if (options->prune_layers)
        TP_TRY(tp_network_prune(network, options->prune_layers, err));
    if (options->rescale)
        TP_TRY(tp_network_rescale(network, options, job->context, err));
    TP_TRY(tp_overrides_set_keys(&job->overrides, network->model, job->context, err));
    tp_network_survey(network);
    tp_overrides_warn_unused(&job->overrides, network, job->context);
    return tp_feedback_init(job->arena, options->memory, longest_covariance(network), job->context,
                            &job->feedback, err);
}

static int protect_inputs(const tp_gguf_job *job, tp_writer *writer, tp_error *err)
{
    for (const char *const *path = job->options->tensor_type_files; path && *path; path++)
        TP_TRY(tp_outputs_protect(writer->outputs, *path, err));
    if (job->options->imatrix)
        TP_TRY(tp_outputs_protect(writer->outputs, job->options->imatrix, err));
    if (job->projector_source)
        TP_TRY(tp_writer_protect(writer, job->projector_source, err));
    return tp_writer_protect(writer, job->network.model, err);
}

static int build_variant(tp_gguf_job *job, tp_variant *variant, const char *path, tp_error *err)
{
    if (tp_ggml_is_legacy(job->source) && tp_ends_with_nocase(path, ".bin"))
        tp_warn(job->context, "%s will be a GGUF, whatever its name; quantize-dir keeps the legacy format",
                path);
    TP_TRY(tp_variant_choose(job, variant, err));
    TP_TRY(tp_ternary_check_samples(job, variant, err));
    TP_TRY(variant->preset ? tp_variant_build(job, variant, err) : tp_variant_fit_target(job, variant, err));
    return job->page ? tp_variant_watch(job, variant, err) : 0;
}

static uint64_t source_size(const tp_model *source)
{
    const tp_gguf_files *files = source->format == &tp_format_gguf ? source->native : NULL;
    return files ? tp_gguf_size(source, &files->split) : tp_model_bytes(source);
}

static int add_files(const tp_gguf_job *job, const tp_variant *variant, tp_writer *writer,
                     tp_quantize_output *output, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    size_t first = tp_outputs_count(writer->outputs);
    TP_TRY(
        tp_writer_replace_model(writer, output->path, options->keep_split || options->max_shard_size, err));
    TP_TRY(
        tp_gguf_write_split(writer, variant->model, output->path, &variant->split, options->keep_split, err));
    output->written = (tp_quantized_model){.path = tp_output_path(tp_outputs_file(writer->outputs, first)),
                                           .label = variant->label,
                                           .file_count = variant->split.count,
                                           .source_bytes = source_size(job->source),
                                           .bytes = tp_gguf_size(variant->model, &variant->split),
                                           .weighted = job->network.has_importance};
    return 0;
}

static int add_projector(tp_quantize_job *job, tp_error *err)
{
    tp_gguf_job *gguf = job->state;
    const tp_variant *projector = &gguf->projector;
    const char *path = job->options->mmproj;
    TP_TRY(tp_projector_build(gguf, err));
    TP_TRY(tp_gguf_write_split(&job->writer, projector->model, path, &projector->split, false, err));
    tp_quantized_model written = {.path = path,
                                  .label = projector->label,
                                  .file_count = 1,
                                  .source_bytes = tp_model_bytes(gguf->projector_source),
                                  .bytes = tp_gguf_size(projector->model, &projector->split)};
    return TP_PUSH(job->arena, &job->outputs, err, (tp_quantize_output){.path = path, .written = written});
}

static int plan(tp_quantize_job *job, tp_error *err)
{
    tp_gguf_job *gguf = job->state;
    gguf->page = job->page;
    gguf->is_rehearsal = job->is_rehearsal;
    TP_TRY(open_network(job, err));
    for (size_t i = 0; i < gguf->variants.count; i++)
        TP_TRY(build_variant(gguf, &gguf->variants.items[i], job->outputs.items[i].path, err));
    TP_TRY(protect_inputs(gguf, &job->writer, err));
    for (size_t i = 0; i < gguf->variants.count; i++)
        TP_TRY(add_files(gguf, &gguf->variants.items[i], &job->writer, &job->outputs.items[i], err));
    return gguf->projector_source ? add_projector(job, err) : 0;
}

static int summarize(tp_quantize_job *job, size_t output, tp_error *err)
{
    const tp_gguf_job *gguf = job->state;
    if (output == gguf->variants.count)
        return tp_projector_report(gguf, job->result, err);
    TP_TRY(tp_ternary_check_errors(gguf, &gguf->variants.items[output], err));
    return tp_variant_report(gguf, &gguf->variants.items[output], job->result, err);
}

const tp_quantize_target tp_target_gguf = {
    .name = "gguf",
    .model_noun = "a GGUF",
    .types = "a TYPE such as Q4_K_M, or --target-size,",
    .formats = {&tp_format_gguf},
    .default_stem = "ggml-model",
    .state_size = sizeof(tp_gguf_job),
    .knows_type = knows_type,
    .begin = begin,
    .plan = plan,
    .summarize = summarize,
};
