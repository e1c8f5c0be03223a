/* Open, apply the recipe, change the type, save. Each stage that has work to do derives a lazy model. */
#include "tensorpress/convert.h"

#include "base/checked.h"
#include "base/path.h"
#include "convert/types.h"
#include "format/ggml/ggml.h"
#include "format/gguf/gguf.h"
#include "format/shard_name.h"
#include "model/architecture/map.h"
#include "model/back/export.h"
#include "model/gguf_scales.h"
#include "model/lora/adapter.h"
#include "model/lora/lora.h"
#include "model/side_files.h"
#include "model/to_gguf.h"
#include "recipe/recipe.h"

typedef struct conversion {
    tp_arena arena;
    const tp_convert_options *options;
    const tp_context *context;
    tp_save_options save;
    tp_destination to;
    bool to_hf;
    tp_hf_export export;
    tp_checkpoint source;
    tp_model *model;       /* after the stages so far */
    tp_recipe_steps steps; /* empty without a recipe */
    tp_retyping retyping;
    uint64_t overflows;
    tp_arena attempt; /* holds the writer, and abandons its files when it is freed */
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

static int check_runnable(const conversion *c, tp_error *err)
{
    if (!is_for_llama_cpp(c))
        tp_warn(c->context,
                "%s: %s, so the GGUF holds the tensors as they are, and llama.cpp will not run it",
                c->source.stored->location,
                c->options->recipe ? "a recipe is given" : "no config.json names a known architecture");
    else if (c->options->type == TP_TYPE_F64)
        return tp_mismatch(c->context, err,
                           "llama.cpp does not compute in F64, and would not run this GGUF; use --dtype f32");
    return 0;
}

static bool is_input(const conversion *c, const char *path)
{
    const tp_names *inputs = c->source.stored->inputs;
    for (size_t i = 0; i < inputs->count; i++)
        if (tp_path_same_file(inputs->items[i], path))
            return true;
    return false;
}

/* Whether the output only repeats these weights of the source in another format. */
static bool is_plain_copy_of(const conversion *c, const char *path)
{
    return c->model == c->source.stored && !c->source.merged && is_input(c, path);
}

/* Whether a file that loaders prefer outlives the job. New safetensors replace the old, unless those are the
 * input, and of those only a single file comes before new shards. */
static bool stays_in_front(const conversion *c, const char *path)
{
    if (!tp_path_exists(path) || is_plain_copy_of(c, path))
        return false;
    if (c->to.format != tp_format_for_extension("safetensors"))
        return c->to.format != &tp_format_gguf;
    return c->save.max_shard_size && !tp_ends_with(path, TP_INDEX_SUFFIX) && is_input(c, path);
}

static int refuse_beside_adapter(conversion *c, const char *folder, tp_error *err)
{
    const char *config = folder ? tp_path_join(&c->arena, folder, TP_ADAPTER_CONFIG) : NULL;
    if (!config)
        return tp_fail_memory(err);
    if (!is_input(c, config))
        return 0;
    return tp_mismatch(c->context, err,
                       "%s is there, and loaders would add its adapter to the merged weights again; write to "
                       "another folder",
                       config);
}

/* Loaders take safetensors before anything else in a folder. */
static int refuse_if_shadowed(conversion *c, tp_error *err)
{
    static const char *const endings[] = {"", TP_INDEX_SUFFIX};
    const tp_format *preferred = tp_format_for_extension("safetensors"), *format = c->to.format;
    bool is_for_loaders =
        c->to.folder || (format->folder_file && strcmp(tp_path_name(c->to.file), format->folder_file) == 0);
    const char *folder = tp_path_parent(&c->arena, c->to.file);
    for (size_t i = 0; i < TP_COUNT_OF(endings) && is_for_loaders; i++) {
        const char *name = tp_arena_printf(&c->arena, "%s%s", preferred->folder_file, endings[i]);
        const char *path = name && folder ? tp_path_join(&c->arena, folder, name) : NULL;
        if (!path)
            return tp_fail_memory(err);
        if (stays_in_front(c, path))
            return tp_mismatch(c->context, err,
                               "%s is there, and loaders would take it in place of the new weights; remove "
                               "it, or write to another folder",
                               path);
    }
    return is_for_loaders && c->source.merged ? refuse_beside_adapter(c, folder, err) : 0;
}

/* An FP8 or NVFP4 weight that is widened without its scale would be wrong by that factor. */
static int read_values(conversion *c, tp_error *err)
{
    TP_TRY(tp_checkpoint_read_values(&c->source, err));
    c->model = c->source.values;
    if (c->source.changes.dequantized && tp_type_block_bytes(c->options->type) == 1)
        return tp_fail_input(err,
                             "%s: its weights have scales, which an FP8 type would lose; leave out "
                             "--dtype, or give a wider one",
                             c->source.stored->location);
    return 0;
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

/* Whoever names the very file of an adapter, and no base, wants its own tensors. */
static bool wants_merge(const conversion *c)
{
    const char *location = c->source.stored->location;
    bool names_file = tp_format_for_extension(tp_path_extension(location)) && !tp_path_is_folder(location);
    return !names_file || c->source.base || (c->source.loras && *c->source.loras);
}

static int describe_model(conversion *c, tp_error *err)
{
    if (wants_merge(c))
        TP_TRY(tp_checkpoint_merge_adapters(&c->source, err));
    c->model = c->source.stored;
    if (c->to.format == &tp_format_gguf && !c->options->recipe)
        TP_TRY(rename_for_llama_cpp(c, err));
    else if (c->options->type != TP_TYPE_NONE)
        TP_TRY(read_values(c, err));
    else if (c->to.format != &tp_format_gguf) /* its quantized tensors are decoded even so */
        TP_TRY(tp_model_apply_gguf_scales(&c->arena, c->model, &c->model, err));
    if (c->options->recipe)
        TP_TRY(apply_recipe(c, err));
    if (c->to.format == &tp_format_gguf)
        TP_TRY(check_runnable(c, err));
    return 0;
}

static int export_to_hf(conversion *c, tp_model *gguf, tp_type stated_type, tp_error *err)
{
    c->export = (tp_hf_export){&c->arena, c->context, gguf, .type = stated_type};
    return tp_hf_from_gguf(&c->export, err);
}

static int drop_access_tokens(conversion *c, tp_error *err)
{
    tp_metadata *metadata = &c->source.stored->metadata;
    for (size_t i = metadata->items.count; i-- > 0;) {
        const tp_metadata_item *item = &metadata->items.items[i];
        if (!tp_names_access_token(item->key) || tp_value_string(&item->value).size == 0)
            continue;
        tp_info(c->context, "%s: leaving out '%s', which may be an access token", c->source.stored->location,
                item->key);
        TP_TRY(tp_metadata_remove(metadata, item->key, err));
    }
    return 0;
}

static int describe_result(conversion *c, tp_error *err)
{
    if (c->to_hf) {
        c->model = c->source.stored;
        if (c->model->format == &tp_format_gguf) /* any other is about to be refused */
            TP_TRY(read_values(c, err));
        TP_TRY(export_to_hf(c, c->model, c->options->type, err));
        c->model = c->export.model;
    }
    if (c->to.format == &tp_format_gguf && !c->options->recipe)
        TP_TRY(tp_checkpoint_to_gguf_adapter(&c->source, &c->model, err));
    if (!c->model)
        TP_TRY(describe_model(c, err));
    c->retyping = (tp_retyping){c->context, c->model, c->options->type, c->to.format,
                                .for_llama_cpp = is_for_llama_cpp(c)};
    return 0;
}

/* All but the commit. */
static int write_files(conversion *c, const char *destination, tp_error *err)
{
    bool is_first = c->retyping.wide_count == 0;
    tp_arena_free(&c->attempt);
    TP_TRY(tp_retype(&c->retyping, &c->attempt, &c->model, err));
    if (is_first)
        TP_TRY(refuse_if_shadowed(c, err));
    TP_TRY(tp_writer_init(&c->writer, &c->attempt, c->context, err));
    tp_writer_allow_parts(&c->writer);
    TP_TRY(tp_writer_add_model(&c->writer, c->model, destination, &c->save, err));
    /* transformers casts to the config's type as it loads, which would undo keeping a tensor wide. */
    tp_type stated_type = is_first ? c->options->type : TP_TYPE_NONE;
    if (c->to_hf && !is_first)
        TP_TRY(export_to_hf(c, c->export.gguf, TP_TYPE_F32, err));
    if (c->to_hf)
        TP_TRY(tp_hf_write_files(&c->export, &c->writer, c->to.folder, err));
    else if (c->to.folder)
        TP_TRY(tp_copy_side_files(&c->writer, &c->source, c->to.folder, stated_type, err));
    if (is_first && c->options->show_step)
        TP_TRY(show_plan(c, err));
    return tp_writer_run(&c->writer, err);
}

/* "hf" is no format of its own, but a folder of safetensors. */
static int resolve_destination(conversion *c, const char **destination, tp_error *err)
{
    const tp_convert_options *options = c->options;
    c->save = options->save ? *options->save : (tp_save_options){0};
    c->to_hf = c->save.format && tp_same_name(c->save.format, "hf");
    if (c->to_hf && (options->recipe || options->base || (options->loras && *options->loras)))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--to hf takes no --recipe, --lora or --base; apply them to its output");
    if (c->to_hf) {
        c->save.format = "safetensors";
        if (**destination && !tp_ends_with(*destination, "/"))
            *destination = tp_arena_printf(&c->arena, "%s/", *destination);
    }
    return *destination ? tp_destination_resolve(&c->arena, *destination, &c->save, &c->to, err)
                        : tp_fail_memory(err);
}

static int convert(conversion *c, const char *source, const char *destination, tp_error *err)
{
    const tp_convert_options *options = c->options;
    TP_TRY(check_options(options, err));
    TP_TRY(resolve_destination(c, &destination, err));
    if (c->save.crc && strcmp(c->to.format->name, "mindspore") != 0)
        return tp_fail(err, TP_ERR_ARGUMENT, "--crc is for MindSpore checkpoints, but %s is %s", destination,
                       c->to.format->name);
    bool is_sharded = c->to.format->allows_parts && c->save.max_shard_size;
    TP_TRY(tp_parts_check(c->context, is_sharded, err));
    tp_open_options open = options->open ? *options->open : (tp_open_options){0};
    open.keras_paths |= tp_ends_with_nocase(destination, ".weights.h5"); /* for Keras to load */
    TP_TRY(tp_model_load(&c->arena, source, &open, c->context, &c->source.stored, err));
    TP_TRY(drop_access_tokens(c, err));
    TP_TRY(describe_result(c, err));
    do
        TP_TRY(write_files(c, destination, err));
    while (tp_retype_again(&c->retyping));
    c->overflows = tp_retype_report(&c->retyping);
    return tp_writer_commit(&c->writer, err);
}

int tp_convert(const char *source, const char *destination, const tp_convert_options *options,
               const tp_context *context, tp_convert_summary *summary, tp_error *err)
{
    static const tp_convert_options defaults = {0};
    conversion c = {.options = options ? options : &defaults, .context = tp_context_or_default(context)};
    c.source = (tp_checkpoint){&c.arena,
                               c.context,
                               .keeps_graph_codes = true,
                               .loras = c.options->loras,
                               .base = c.options->base,
                               .keeps_types = c.options->type == TP_TYPE_NONE};
    int status = convert(&c, source, destination, err);
    if (status == 0 && summary)
        *summary = (tp_convert_summary){.source_format = tp_model_format(c.source.stored),
                                        .target_format = c.to.format->name,
                                        .source_tensors = c.source.stored->tensors.count,
                                        .target_tensors = c.model->tensors.count,
                                        .source_bytes = tp_model_bytes(c.source.stored),
                                        .files = tp_outputs_count(c.writer.outputs),
                                        .file_bytes = tp_outputs_bytes(c.writer.outputs),
                                        .overflows = c.overflows};
    if (status == 0 && summary && c.writer.by_shard) {
        summary->target_tensors = c.writer.written.tensors;
        summary->files = c.writer.written.files;
        summary->file_bytes = c.writer.written.bytes;
    }
    tp_arena_free(&c.attempt);
    tp_arena_free(&c.arena);
    return status;
}
