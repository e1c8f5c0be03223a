#include "tensor/model.h"

#include <limits.h>
#include <stdio.h>

#include "base/path.h"
#include "remote/side_files.h"

int tp_model_new(tp_arena *arena, tp_model **model, tp_error *err)
{
    tp_model *made = *model = TP_NEW(arena, tp_model);
    tp_names *inputs = TP_NEW(arena, tp_names);
    if (!made || !inputs)
        return tp_fail_memory(err);
    *made = (tp_model){
        .arena = arena, .listing = arena, .metadata.arena = arena, .location = "model", .inputs = inputs};
    return 0;
}

int tp_model_derive(tp_arena *arena, const tp_model *parent, tp_model **model, tp_error *err)
{
    TP_TRY(tp_model_new(arena, model, err));
    tp_model *made = *model;
    made->format = parent->format;
    made->location = parent->location;
    made->path = parent->path;
    made->folder = parent->folder;
    made->adapter_folder = parent->adapter_folder;
    for (size_t i = 0; i < parent->inputs->count; i++)
        TP_TRY(TP_PUSH(arena, made->inputs, err, parent->inputs->items[i]));
    return 0;
}

int tp_model_create(tp_model **model, tp_error *err)
{
    *model = NULL;
    tp_arena *arena = tp_calloc(1, sizeof *arena);
    if (!arena)
        return tp_fail_memory(err);
    int status = tp_model_new(arena, model, err);
    if (status < 0) {
        tp_arena_free(arena);
        tp_free(arena);
        *model = NULL;
    }
    return status;
}

void tp_model_free(tp_model *model)
{
    if (!model)
        return;
    tp_arena *arena = model->arena;
    tp_arena_free(arena);
    tp_free(arena);
}

int tp_check_tensor_count(uint64_t count, tp_error *err)
{
    if (count > TP_MAX_TENSORS)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the number of tensors is over the limit of %d",
                       TP_MAX_TENSORS);
    return 0;
}

int tp_model_list_apart(tp_model *model, tp_error *err)
{
    return model->listing == model->arena ? tp_arena_nest(model->arena, &model->listing, err) : 0;
}

void tp_model_drop_tensors(tp_model *model)
{
    if (model->listing != model->arena)
        tp_arena_free(model->listing);
    memset(&model->tensors, 0, sizeof model->tensors);
    model->tensor_index = (tp_map){0};
}

int tp_model_add(tp_model *model, const tp_tensor *tensor, tp_error *err)
{
    TP_TRY(tp_check_tensor_count(model->tensors.count + 1, err));
    const tp_tensor *twin = tp_model_find(model, tensor->name);
    if (twin && twin->origin && tensor->origin && strcmp(twin->origin, tensor->origin) != 0)
        return tp_tensor_fail(tensor, err, TP_ERR_INPUT, "a duplicate of the one in %s", twin->origin);
    if (twin)
        return tp_tensor_fail(tensor, err, TP_ERR_INPUT, "a duplicate: the name is used twice");
    TP_TRY(TP_PUSH(model->listing, &model->tensors, err, tensor));
    return tp_map_put(model->listing, &model->tensor_index, tp_string_of(tensor->name),
                      model->tensors.count - 1, err);
}

int tp_model_add_data(tp_model *model, const char *name, tp_type type, unsigned rank, const uint64_t *shape,
                      const void *data, tp_error *err)
{
    if (tp_type_block_bytes(type) == 0)
        return tp_fail(err, TP_ERR_ARGUMENT, "tensor '%s': the type %s holds no data", name,
                       tp_type_name(type));
    tp_shape dims = {0};
    for (unsigned i = 0; i < rank; i++)
        TP_TRY(tp_shape_push(&dims, shape[i], err));
    const char *copy = tp_arena_strdup(model->arena, name);
    const tp_tensor *tensor;
    TP_TRY(copy ? tp_tensor_of_memory(model->arena, copy, type, &dims, data, &tensor, err)
                : tp_fail_memory(err));
    return tp_model_add(model, tensor, err);
}

int tp_model_set_metadata(tp_model *model, const char *key, const tp_value *value, tp_error *err)
{
    if ((unsigned)value->type > TP_VALUE_STRING || (!value->is_array && value->count != 1))
        return tp_fail(err, TP_ERR_ARGUMENT, "metadata '%s': the value has a wrong type or count", key);
    tp_value copy = *value;
    void *data = tp_arena_copy(model->arena, value->data, value->count * tp_value_size(value->type));
    for (size_t i = 0; data && value->type == TP_VALUE_STRING && i < value->count; i++) {
        tp_string *text = (tp_string *)data + i;
        text->data = tp_arena_copy(model->arena, text->data, text->size);
        data = text->data ? data : NULL;
    }
    copy.data = data;
    return data ? tp_metadata_set(&model->metadata, key, copy, err) : tp_fail_memory(err);
}

bool tp_model_has_file(const tp_model *model, const char *path)
{
    return tp_remote_find(model->remote, path) || tp_path_exists(path);
}

int tp_model_open_source(tp_model *model, const char *path, const tp_source **source, tp_error *err)
{
    *source = tp_remote_find(model->remote, path);
    if (!*source)
        TP_TRY(tp_source_open(model->arena, path, source, err));
    return TP_PUSH(model->arena, model->inputs, err, (*source)->name);
}

static bool folder_has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path && tp_path_exists(path);
}

/* A fine-tune saves its tokenizer beside the adapter. It then gets no chat template from the base's files,
 * which would win over the one in its tokenizer_config.json. */
const char *tp_model_folder_of(const tp_model *model, const char *name)
{
    const char *tuned = model->adapter_folder;
    if (!tuned || !tp_is_tokenizer_file(name))
        return model->folder;
    bool hides_template = strstr(name, "chat_template") && folder_has(tuned, "tokenizer_config.json");
    return hides_template || folder_has(tuned, name) ? tuned : model->folder;
}

int tp_model_side_file(tp_model *model, const char *name, const char **path, tp_error *err)
{
    *path = NULL;
    if (!model->folder)
        return 0;
    const char *joined = tp_path_join(model->arena, tp_model_folder_of(model, name), name);
    if (!joined)
        return tp_fail_memory(err);
    if (!tp_path_exists(joined))
        return 0;
    *path = joined;
    return TP_PUSH(model->arena, model->inputs, err, joined);
}

int tp_model_side_json(tp_model *model, tp_arena *arena, const char *name, const tp_json **json,
                       tp_error *err)
{
    const char *path;
    *json = NULL;
    TP_TRY(tp_model_side_file(model, name, &path, err));
    return path ? tp_json_load(arena, path, json, err) : 0;
}

uint64_t tp_model_bytes(const tp_model *model)
{
    uint64_t total = 0;
    for (size_t i = 0; i < model->tensors.count; i++)
        total += model->tensors.items[i]->bytes;
    return total;
}

uint64_t tp_model_value_count(const tp_model *model)
{
    uint64_t total = 0;
    for (size_t i = 0; i < model->tensors.count; i++)
        total += model->tensors.items[i]->count;
    return total;
}

size_t tp_model_tensor_count(const tp_model *model)
{
    return model->tensors.count;
}

const tp_tensor *tp_model_tensor(const tp_model *model, size_t index)
{
    return index < model->tensors.count ? model->tensors.items[index] : NULL;
}

const tp_tensor *tp_model_find(const tp_model *model, const char *name)
{
    size_t at;
    return tp_map_find(&model->tensor_index, tp_string_of(name), &at) ? model->tensors.items[at] : NULL;
}

size_t tp_model_metadata_count(const tp_model *model)
{
    return model->metadata.items.count;
}

const char *tp_model_metadata_key(const tp_model *model, size_t index)
{
    return index < model->metadata.items.count ? model->metadata.items.items[index].key : NULL;
}

const tp_value *tp_model_metadata_value(const tp_model *model, size_t index)
{
    return index < model->metadata.items.count ? &model->metadata.items.items[index].value : NULL;
}
