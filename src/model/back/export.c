#include "model/back/export.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/gguf/gguf.h"
#include "model/back/tokenizer.h"
#include "model/back/way.h"
#include "tensor/cast.h"

/* Writers differ in whether they keep a leading dimension of 1. */
static int settle_rank(const tp_way_back *way, const char *name, const tp_tensor **tensor, tp_error *err)
{
    const tp_shape *old = &(*tensor)->shape;
    uint64_t rank, length = (*tensor)->count;
    if (!tp_json_u64(tp_back_member(way, "ranks", name), &rank) || rank == old->rank ||
        length != tp_tensor_row_length(*tensor))
        return 0;
    tp_shape shape = rank == 1 ? (tp_shape){1, {length}} : (tp_shape){2, {1, length}};
    return tp_tensor_reshape(way->arena, *tensor, &shape, tensor, err);
}

static bool is_computed(const tp_way_back *way, const char *name)
{
    for (size_t level = 0; tp_recipe_json(way->recipe, level); level++)
        if (tp_json_get(tp_json_get(tp_json_get(tp_recipe_json(way->recipe, level), "gguf"), "tensors"),
                        name))
            return true;
    return false;
}

/* Leaves out the layers that only predict further tokens, which follow the others. */
static int sort_tensors(tp_way_back *way, tp_model *weights, tp_model *computed, tp_error *err)
{
    const tp_model *gguf = way->export->gguf;
    uint64_t layers, blocks = tp_json_count(tp_json_get(way->facts, "blk"));
    TP_TRY(tp_scope_count(way->scope, "i", &layers, err));
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        uint64_t layer;
        const char *part = tp_back_layer_part(tensor->name, &layer);
        if (part && layer >= layers && layer < blocks)
            continue;
        if (tp_type_is_quantized(tensor->type))
            TP_TRY(tp_tensor_cast(way->arena, tensor, TP_TYPE_F32, NULL, &tensor, err));
        TP_TRY(settle_rank(way, part ? part : tensor->name, &tensor, err));
        TP_TRY(tp_model_add(is_computed(way, tensor->name) ? computed : weights, tensor, err));
    }
    return 0;
}

/* A rule that knows several spellings of a name writes the first, which is not this model type's. */
static int respell(tp_way_back *way, const char *old, const tp_json *definition, void *user, tp_error *err)
{
    const tp_model *before = way->export->model;
    tp_operand new;
    (void)user;
    TP_TRY(tp_scope_evaluate_bound(way->scope, definition, &new, err));
    TP_TRY(tp_model_derive(way->arena, before, &way->export->model, err));
    for (size_t i = 0; i < before->tensors.count; i++) {
        const tp_tensor *tensor = before->tensors.items[i];
        const char *found = strstr(tensor->name, old);
        if (found && new.kind == TP_OPERAND_TEXT) {
            const char *name = tp_arena_printf(way->arena, "%.*s%s%s", (int)(found - tensor->name),
                                               tensor->name, new.text.data, found + strlen(old));
            TP_TRY(name ? tp_tensor_rename(way->arena, tensor, name, &tensor, err) : tp_fail_memory(err));
        }
        TP_TRY(tp_model_add(way->export->model, tensor, err));
    }
    return 0;
}

static int map_tensors(tp_way_back *way, tp_error *err)
{
    tp_hf_export *export = way->export;
    tp_model *weights, *computed;
    TP_TRY(tp_model_derive(way->arena, export->gguf, &weights, err));
    TP_TRY(tp_model_derive(way->arena, export->gguf, &computed, err));
    TP_TRY(tp_model_derive(way->arena, export->gguf, &export->model, err));
    TP_TRY(sort_tensors(way, weights, computed, err));

    tp_recipe_run run = {.recipe = way->recipe, .reverse = true, .context = export->context};
    TP_TRY(tp_recipe_scope(way->arena, way->recipe, way->config, NULL, 0, &run.scope, err));
    TP_TRY(tp_back_each_member(way, "set", tp_back_define, run.scope, err));
    TP_TRY(tp_recipe_apply(&run, weights, export->model, err));
    TP_TRY(tp_back_each_member(way, "rename", respell, NULL, err));
    return tp_back_check(way, weights, computed, err);
}

/* As sentence-transformers stores it. */
static int add_pooling(tp_way_back *way, tp_error *err)
{
    static const char modules[] = "[\n"
                                  "  {\"idx\": 0, \"name\": \"0\", \"path\": \"\", \"type\": "
                                  "\"sentence_transformers.models.Transformer\"},\n"
                                  "  {\"idx\": 1, \"name\": \"1\", \"path\": \"1_Pooling\", \"type\": "
                                  "\"sentence_transformers.models.Pooling\"}\n"
                                  "]\n";
    static const char *const modes[] = {"pooling_mode_mean_tokens", "pooling_mode_cls_token",
                                        "pooling_mode_lasttoken"};
    const tp_json *keys = tp_json_get(way->facts, "key");
    tp_json_writer *json;
    uint64_t type;
    if (!tp_json_u64(tp_json_get(keys, "pooling_type"), &type) || type < 1 || type > TP_COUNT_OF(modes))
        return 0;
    TP_TRY(tp_hf_new_json(way->arena, 1, &json, err));
    tp_json_begin_object(json);
    tp_json_put_value(tp_json_put_key(json, "word_embedding_dimension"),
                      tp_json_get(keys, "embedding_length"));
    for (size_t i = 0; i < TP_COUNT_OF(modes); i++)
        tp_json_put_bool(tp_json_put_key(json, modes[i]), i + 1 == type);
    TP_TRY(tp_hf_add_json(way->arena, &way->export->files, "1_Pooling/config.json", json, err));
    return tp_hf_add_file(way->arena, &way->export->files, "modules.json", tp_string_of(modules), err);
}

static int go_back(tp_way_back *way, tp_error *err)
{
    TP_TRY(tp_back_read_facts(way, err));
    TP_TRY(tp_back_choose(way, err));
    TP_TRY(tp_back_write_config(way, err));
    TP_TRY(map_tensors(way, err));
    TP_TRY(add_pooling(way, err));
    return tp_back_write_tokenizer(way->export, way->config, err);
}

int tp_hf_from_gguf(tp_hf_export *export, tp_error *err)
{
    const tp_model *gguf = export->gguf;
    tp_string architecture = tp_gguf_architecture(gguf);
    if (gguf->format != &tp_format_gguf || architecture.size == 0)
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "%s: --to hf takes a GGUF file with general.architecture; for other weights, give --to "
            "safetensors",
            gguf->location);
    tp_way_back way = {.arena = export->arena, .export = export, .architecture = architecture.data};
    int status = go_back(&way, err);
    return tp_error_at(err, status, "%s", gguf->location);
}

static bool has_file(const tp_hf_export *export, const char *name)
{
    for (size_t i = 0; i < export->files.count; i++)
        if (strcmp(export->files.items[i].name, name) == 0)
            return true;
    return false;
}

int tp_hf_write_files(const tp_hf_export *export, tp_writer *writer, const char *folder, tp_error *err)
{
    static const char *const also_loaded[] = {"adapter_config.json",     "added_tokens.json",
                                              "special_tokens_map.json", "chat_template.jinja",
                                              "generation_config.json",  "modules.json"};
    for (size_t i = 0; i < TP_COUNT_OF(also_loaded); i++) {
        const char *path = tp_path_join(writer->arena, folder, also_loaded[i]);
        TP_TRY(path ? tp_path_locate(writer->arena, path, &path, err) : tp_fail_memory(err));
        if (tp_path_exists(path) && !has_file(export, also_loaded[i]))
            TP_TRY(tp_mismatch(export->context, err,
                               "%s is not this model's, but loaders would read it; remove it, or write to "
                               "another folder",
                               path));
    }
    for (size_t i = 0; i < export->files.count; i++) {
        const tp_hf_file *file = &export->files.items[i];
        const char *path = tp_path_join(writer->arena, folder, file->name);
        const tp_source *text =
            tp_source_of_memory(writer->arena, export->gguf->path, file->text.data, file->text.size);
        TP_TRY(path && text ? tp_writer_add_side_file(writer, text, path, err) : tp_fail_memory(err));
    }
    return 0;
}
