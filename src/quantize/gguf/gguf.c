#include "quantize/gguf/gguf.h"

#include <math.h>

#include "format/ggml/ggml.h"
#include "format/shard_name.h"
#include "model/to_gguf.h"
#include "quantize/gguf/job.h"
#include "quantize/naming.h"
#include "report/result.h"

static bool is_given(const char *const *list)
{
    return list && *list;
}

static int check_options(const tp_quantize_options *options, tp_error *err)
{
    int goals =
        options ? (options->type != NULL) + (options->target_size != 0) + (options->target_bpw != 0) : 0;
    const char *conflict = NULL;
    if (goals != 1)
        conflict = "give exactly one of a TYPE, --target-size and --target-bpw";
    else if (options->target_bpw < 0 || !isfinite(options->target_bpw))
        conflict = "--target-bpw must be above 0";
    else if (options->pure && !options->type)
        conflict = "--pure needs a TYPE, and does not go with a target";
    else if (is_given(options->include_weights) && is_given(options->exclude_weights))
        conflict = "--include-weights and --exclude-weights do not go together";
    else if ((is_given(options->include_weights) || is_given(options->exclude_weights)) && !options->imatrix)
        conflict =
            "--include-weights and --exclude-weights select entries of an --imatrix, and none is given";
    else if (options->keep_split && options->max_shard_size)
        conflict = "--keep-split and --max-shard-size do not go together";
    return conflict ? tp_fail(err, TP_ERR_ARGUMENT, "%s", conflict) : 0;
}

/* A variant's label is its part in a file name until it is planned. */
static int list_variants(tp_quantize_job *job, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    if (!options->type) {
        const char *label = options->target_size ? "mix"
                                                 : tp_arena_printf(job->arena, "%sbpw",
                                                                   tp_double_text(options->target_bpw).text);
        return label ? TP_PUSH(job->arena, &job->variants, err, (tp_variant){.label = label})
                     : tp_fail_memory(err);
    }
    for (const char *at = options->type, *end = NULL; !end || *end; at = end + 1) {
        at += strspn(at, " ");
        end = at + strcspn(at, ",");
        const char *word = tp_arena_copy(job->arena, at, (size_t)(end - at));
        tp_variant variant = {0};
        TP_TRY(word ? tp_preset_find(word, &variant.preset, &variant.label, err) : tp_fail_memory(err));
        for (size_t i = 0; i < job->variants.count; i++)
            if (job->variants.items[i].preset == variant.preset)
                return tp_fail(err, TP_ERR_ARGUMENT, "the type %s is given twice", variant.preset->name);
        TP_TRY(TP_PUSH(job->arena, &job->variants, err, variant));
    }
    return 0;
}

/* All that can be refused before a model is opened, which may mean a download. */
static int begin_job(tp_quantize_job *job, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    TP_TRY(check_options(options, err));
    TP_TRY(tp_parts_check(job->context, options->max_shard_size || options->keep_split, err));
    if (options->html && tp_context_works_by_shard(job->context))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--html needs every tensor, so it does not go with --part or --resume; use 'compare "
                       "--html' afterwards");
    TP_TRY(list_variants(job, err));
    TP_TRY(tp_overrides_parse(job->arena, options, &job->overrides, err));
    if (!options->imatrix)
        return 0;
    return tp_imatrix_load(job->arena, options->imatrix, options->include_weights, options->exclude_weights,
                           job->context, &job->imatrix, err);
}

static int open_network(tp_quantize_job *job, tp_model *source, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    tp_network *network = &job->network;
    tp_model *gguf;
    job->source = source;
    tp_checkpoint checkpoint = {job->arena, job->context, source, .pre = options->pre};
    TP_TRY(tp_checkpoint_to_gguf(&checkpoint, &gguf, err));
    if (tp_string_is(tp_value_string(tp_metadata_find(&gguf->metadata, "general.type")), "imatrix"))
        return tp_fail_input(err, "%s: an importance matrix, not a model; give it with --imatrix",
                             source->location);
    if (gguf->tensors.count == 0)
        return tp_fail_input(err, "%s: holds no tensors to quantize", source->location);
    TP_TRY(tp_network_open(job->arena, gguf, network, err));
    if (options->imatrix)
        TP_TRY(tp_imatrix_attach(&job->imatrix, network, job->context, err));
    if (options->prune_layers)
        TP_TRY(tp_network_prune(network, options->prune_layers, err));
    TP_TRY(tp_metadata_merge(&network->model->metadata, &job->overrides.keys, err));
    tp_network_survey(network);
    tp_overrides_warn_unused(&job->overrides, network, job->context);
    return 0;
}

static int protect_inputs(const tp_quantize_job *job, tp_writer *writer, tp_error *err)
{
    for (const char *const *path = job->options->tensor_type_files; path && *path; path++)
        TP_TRY(tp_outputs_protect(writer->outputs, *path, err));
    if (job->options->imatrix)
        TP_TRY(tp_outputs_protect(writer->outputs, job->options->imatrix, err));
    TP_TRY(tp_writer_protect(writer, job->source, err));
    return tp_writer_protect(writer, job->network.model, err);
}

static int plan_variant(tp_quantize_job *job, tp_variant *variant, const char *out, tp_error *err)
{
    TP_TRY(tp_quantize_output_path(job->arena, job->source, out, variant->label, job->variants.count > 1,
                                   &variant->path, err));
    if (tp_ggml_is_legacy(job->source) && tp_ends_with_nocase(variant->path, ".bin"))
        tp_warn(job->context, "%s will be a GGUF, whatever its name; quantize-dir keeps the legacy format",
                variant->path);
    variant->label = variant->preset ? variant->preset->name : "measured mix";
    TP_TRY(tp_variant_choose(job, variant, err));
    return variant->preset ? tp_variant_build(job, variant, err) : tp_variant_fit_target(job, variant, err);
}

static int begin_page(tp_quantize_job *job, tp_writer *writer, const char *out, tp_error *err)
{
    const tp_variant *first = &job->variants.items[0];
    bool several = job->variants.count > 1;
    tp_report_heading heading = {.title = tp_arena_printf(job->arena, "Quantization to %s",
                                                          several ? job->options->type : first->label),
                                 .exact = job->source->location,
                                 .approximate = several && out ? out : first->path};
    if (!heading.title)
        return tp_fail_memory(err);
    TP_TRY(tp_report_new(job->arena, writer->outputs, job->options->html, &heading, &job->page, err));
    for (size_t i = 0; i < job->variants.count; i++)
        TP_TRY(tp_variant_watch(job, &job->variants.items[i], err));
    return 0;
}

static int add_files(const tp_quantize_job *job, tp_variant *variant, tp_writer *writer, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    size_t first = tp_outputs_count(writer->outputs);
    if (options->keep_split || options->max_shard_size)
        TP_TRY(tp_shards_remove_outdated(job->arena, writer->outputs, variant->path, err));
    TP_TRY(tp_gguf_write_split(writer, variant->model, variant->path, &variant->split, options->keep_split,
                               err));
    variant->first_file = tp_output_path(tp_outputs_file(writer->outputs, first));
    return 0;
}

static int run_job(tp_quantize_job *job, tp_model *source, const char *out, tp_quantize_result **result,
                   tp_error *err)
{
    tp_writer writer;
    TP_TRY(open_network(job, source, err));
    for (size_t i = 0; i < job->variants.count; i++)
        TP_TRY(plan_variant(job, &job->variants.items[i], out, err));

    TP_TRY(tp_writer_init(&writer, job->arena, job->context, err));
    tp_writer_allow_parts(&writer);
    TP_TRY(protect_inputs(job, &writer, err));
    if (job->options->html)
        TP_TRY(begin_page(job, &writer, out, err));
    for (size_t i = 0; i < job->variants.count; i++)
        TP_TRY(add_files(job, &job->variants.items[i], &writer, err));
    TP_TRY(tp_writer_run(&writer, err));

    if (job->page)
        TP_TRY(tp_report_write(job->page, err));
    TP_TRY(tp_quantize_result_new(result, err));
    for (size_t i = 0; i < job->variants.count; i++)
        TP_TRY(tp_variant_report(job, &job->variants.items[i], *result, err));
    return tp_writer_commit(&writer, err);
}

/* Opens `location` unless there is a `source` already. */
static int quantize(const char *location, tp_model *source, const char *out,
                    const tp_quantize_options *options, const tp_context *context,
                    tp_quantize_result **result, tp_error *err)
{
    tp_arena arena = {0};
    tp_quantize_job job = {.arena = &arena, .options = options, .context = tp_context_or_default(context)};
    tp_quantize_result *made = NULL;
    int status = begin_job(&job, err);
    if (status == 0 && !source)
        status =
            tp_model_load(&arena, location, &(tp_open_options){.key = options->key}, context, &source, err);
    if (status == 0)
        status = run_job(&job, source, out, &made, err);
    tp_arena_free(&arena);
    return tp_quantize_result_hand_over(made, status, result);
}

int tp_quantize_model(tp_model *source, const char *out, const tp_quantize_options *options,
                      const tp_context *context, tp_quantize_result **result, tp_error *err)
{
    return quantize(NULL, source, out, options, context, result, err);
}

int tp_quantize(const char *model, const char *out, const tp_quantize_options *options,
                const tp_context *context, tp_quantize_result **result, tp_error *err)
{
    return quantize(model, NULL, out, options, context, result, err);
}
