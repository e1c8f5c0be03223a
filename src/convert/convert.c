/* Open, apply the recipe, change the type, save. Each stage that has work to do derives a lazy model. */
#include "tensorpress/convert.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/ggml/ggml.h"
#include "format/gguf/gguf.h"
#include "format/shard_name.h"
#include "model/architecture/map.h"
#include "model/side_files.h"
#include "model/to_gguf.h"
#include "recipe/recipe.h"
#include "tensor/cast.h"

enum {
    OVERFLOWS_NAMED = 20
};

typedef struct conversion {
    tp_arena arena;
    const tp_convert_options *options;
    const tp_context *context;
    tp_destination to;
    tp_checkpoint source;
    tp_model *model;             /* after the stages so far */
    tp_recipe_steps steps;       /* empty without a recipe */
    _Atomic uint64_t *overflows; /* for each tensor of `model`; NULL if no type changes */
    tp_writer writer;
} conversion;

static int check_options(const tp_convert_options *options, tp_error *err)
{
    if (!options->recipe && (options->reverse || options->setting_count))
        return tp_fail(err, TP_ERR_ARGUMENT, "--reverse and --set need a --recipe");
    if (options->type != TP_TYPE_NONE && (options->type < TP_TYPE_F64 || options->type > TP_TYPE_F8_E5M2FNUZ))
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "cannot convert to %s: the types are f64, f32, f16, bf16, f8_e4m3, f8_e4m3fnuz, f8_e5m2 and "
            "f8_e5m2fnuz%s",
            tp_type_name(options->type), tp_type_is_quantized(options->type) ? "; see 'quantize'" : "");
    return 0;
}

static int apply_recipe(conversion *c, tp_error *err)
{
    const tp_convert_options *options = c->options;
    tp_recipe_request request = {options->recipe, options->settings, options->setting_count,
                                 options->reverse};
    return tp_recipe_map_model(&c->arena, &request, c->model, c->context, &c->model, &c->steps, err);
}

/* Whether the result is a model for llama.cpp, and not just tensors in a container. */
static bool is_for_llama_cpp(const conversion *c)
{
    return c->to.format == &tp_format_gguf && tp_metadata_find(&c->model->metadata, "general.architecture");
}

static int rename_for_llama_cpp(conversion *c, tp_error *err)
{
    if (tp_ggml_is_legacy(c->model) || (c->model->format != &tp_format_gguf && tp_hf_is_known(&c->source)))
        return tp_checkpoint_to_gguf(&c->source, &c->model, err);
    return c->model->format == &tp_format_gguf ? 0 : tp_hf_check_bare(&c->source, err);
}

static void warn_if_not_runnable(const conversion *c)
{
    if (!is_for_llama_cpp(c))
        tp_warn(c->context,
                "%s: %s, so the GGUF holds the tensors as they are, and llama.cpp will not run it",
                c->source.stored->location,
                c->options->recipe ? "a recipe is given" : "no config.json names a known architecture");
    else if (c->options->type == TP_TYPE_F64)
        tp_warn(c->context, "llama.cpp does not compute in F64, and will not run this GGUF");
}

static int warn_if_shadowed(conversion *c, tp_error *err)
{
    static const char *const endings[] = {"", TP_INDEX_SUFFIX};
    const tp_format *preferred = tp_format_for_extension("safetensors");
    for (size_t i = 0; i < TP_COUNT_OF(endings) && c->to.format != preferred; i++) {
        const char *name = tp_arena_printf(&c->arena, "%s%s", preferred->folder_file, endings[i]);
        const char *path = name ? tp_path_join(&c->arena, c->to.folder, name) : NULL;
        if (!path)
            return tp_fail_memory(err);
        if (tp_path_exists(path))
            tp_warn(c->context, "%s is still there, and loaders will take it in place of the new weights",
                    path);
    }
    return 0;
}

/* An FP8 weight that is widened without its scale would be wrong by that factor. */
static int read_values(conversion *c, tp_error *err)
{
    TP_TRY(tp_checkpoint_read_values(&c->source, err));
    c->model = c->source.values;
    if (c->source.dequantized && tp_type_block_bytes(c->options->type) == 1)
        return tp_fail_input(
            err,
            "%s: its weights are FP8 with scales, which another FP8 type would lose; leave out "
            "--dtype, or give a wider one",
            c->source.stored->location);
    return 0;
}

static tp_type target_type(const conversion *c, const tp_tensor *tensor)
{
    tp_type wanted = c->options->type;
    if (is_for_llama_cpp(c) && !tp_llm_is_matrix(tensor))
        return tensor->type;
    if (tp_type_is_quantized(tensor->type) && wanted == TP_TYPE_NONE)
        return c->to.format == &tp_format_gguf || c->to.format == c->source.stored->format ? tensor->type
                                                                                           : TP_TYPE_F32;
    /* E8M0 holds the exponents that scale other tensors, and no weights. */
    bool is_weight = tp_type_is_quantized(tensor->type) ||
                     (tp_type_is_float(tensor->type) && tensor->type != TP_TYPE_F8_E8M0);
    return is_weight && wanted != TP_TYPE_NONE ? wanted : tensor->type;
}

static int change_types(conversion *c, tp_error *err)
{
    const tp_model *before = c->model;
    bool changes = false;
    for (size_t i = 0; i < before->tensors.count; i++)
        changes |= target_type(c, before->tensors.items[i]) != before->tensors.items[i]->type;
    if (!changes)
        return 0; /* a graph's writer gets the very model that its reader made */

    c->overflows = tp_arena_alloc(&c->arena, before->tensors.count, sizeof *c->overflows);
    TP_TRY(c->overflows ? tp_model_derive(&c->arena, before, &c->model, err) : tp_fail_memory(err));
    TP_TRY(tp_metadata_merge(&c->model->metadata, &before->metadata, err));
    for (size_t i = 0; i < before->tensors.count; i++) {
        const tp_tensor *tensor = before->tensors.items[i];
        tp_cast_options options = {.overflows = &c->overflows[i]};
        TP_TRY(tp_tensor_cast(&c->arena, tensor, target_type(c, tensor), &options, &tensor, err));
        TP_TRY(tp_model_add(c->model, tensor, err));
    }
    return is_for_llama_cpp(c) ? tp_llm_set_file_type(c->model, err) : 0;
}

static int show_step(conversion *c, const tp_recipe_step *step, tp_error *err)
{
    const tp_tensor **targets = TP_NEW_ARRAY(&c->arena, const tp_tensor *, step->target_count);
    if (!targets)
        return tp_fail_memory(err);
    for (size_t i = 0; i < step->target_count; i++)
        targets[i] = tp_model_find(c->model, step->targets[i]->name);
    c->options->show_step(c->options->user, step->sources, step->source_count, targets, step->target_count);
    return 0;
}

static int show_plan(conversion *c, tp_error *err)
{
    for (size_t i = 0; i < c->steps.count; i++)
        TP_TRY(show_step(c, &c->steps.items[i], err));
    for (size_t i = 0; c->steps.count == 0 && i < c->model->tensors.count; i++) {
        const tp_tensor *source = tp_model_find(c->source.stored, c->model->tensors.items[i]->name);
        c->options->show_step(c->options->user, &source, source != NULL, &c->model->tensors.items[i], 1);
    }
    return 0;
}

static uint64_t report_overflows(const conversion *c)
{
    uint64_t total = 0;
    size_t tensors = 0;
    for (size_t i = 0; c->overflows && i < c->model->tensors.count; i++) {
        const tp_tensor *tensor = c->model->tensors.items[i];
        uint64_t count = c->overflows[i];
        total += count;
        if (count && ++tensors <= OVERFLOWS_NAMED)
            tp_warn(c->context, "tensor '%s': %" PRIu64 " of %" PRIu64 " values overflowed the range of %s",
                    tensor->name, count, tensor->count, tp_type_name(tensor->type));
    }
    if (tensors > OVERFLOWS_NAMED)
        tp_warn(c->context, "values overflowed in %zu more tensors", tensors - OVERFLOWS_NAMED);
    return total;
}

static int describe_result(conversion *c, tp_error *err)
{
    c->model = c->source.stored;
    if (c->to.format == &tp_format_gguf && !c->options->recipe)
        TP_TRY(rename_for_llama_cpp(c, err));
    else if (c->options->type != TP_TYPE_NONE)
        TP_TRY(read_values(c, err));
    if (c->options->recipe)
        TP_TRY(apply_recipe(c, err));
    if (c->to.format == &tp_format_gguf)
        warn_if_not_runnable(c);
    return change_types(c, err);
}

static int convert(conversion *c, const char *source, const char *destination, tp_error *err)
{
    const tp_convert_options *options = c->options;
    TP_TRY(check_options(options, err));
    TP_TRY(tp_destination_resolve(&c->arena, destination, options->save, &c->to, err));
    if (options->save && options->save->crc && strcmp(c->to.format->name, "mindspore") != 0)
        return tp_fail(err, TP_ERR_ARGUMENT, "--crc is for MindSpore checkpoints, but %s is %s", destination,
                       c->to.format->name);
    bool is_sharded = c->to.format->allows_parts && options->save && options->save->max_shard_size;
    TP_TRY(tp_parts_check(c->context, is_sharded, err));
    TP_TRY(tp_model_load(&c->arena, source, options->open, c->context, &c->source.stored, err));
    TP_TRY(describe_result(c, err));

    TP_TRY(tp_writer_init(&c->writer, &c->arena, c->context, err));
    tp_writer_allow_parts(&c->writer);
    TP_TRY(tp_writer_add_model(&c->writer, c->model, destination, options->save, err));
    if (c->to.folder) {
        TP_TRY(tp_copy_side_files(&c->writer, &c->source, c->to.folder, options->type, err));
        TP_TRY(warn_if_shadowed(c, err));
    }
    if (options->show_step)
        TP_TRY(show_plan(c, err));
    return tp_writer_commit(&c->writer, err);
}

int tp_convert(const char *source, const char *destination, const tp_convert_options *options,
               const tp_context *context, tp_convert_summary *summary, tp_error *err)
{
    static const tp_convert_options defaults = {0};
    conversion c = {.options = options ? options : &defaults, .context = context};
    c.source = (tp_checkpoint){&c.arena, context, .keeps_graph_codes = true};
    int status = convert(&c, source, destination, err);
    uint64_t overflows = status == 0 ? report_overflows(&c) : 0;
    if (status == 0 && summary)
        *summary = (tp_convert_summary){.source_format = tp_model_format(c.source.stored),
                                        .target_format = c.to.format->name,
                                        .source_tensors = c.source.stored->tensors.count,
                                        .target_tensors = c.model->tensors.count,
                                        .source_bytes = tp_model_bytes(c.source.stored),
                                        .files = tp_outputs_count(c.writer.outputs),
                                        .file_bytes = tp_outputs_bytes(c.writer.outputs),
                                        .overflows = overflows};
    if (status == 0 && summary && c.writer.by_shard) {
        summary->target_tensors = c.writer.written.tensors;
        summary->files = c.writer.written.files;
        summary->file_bytes = c.writer.written.bytes;
    }
    tp_arena_free(&c.arena);
    return status;
}
