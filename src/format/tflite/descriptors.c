/* The two descriptors. A model's tensors are the constants of all its subgraphs. */
#include "format/tflite/schema.h"

enum {
    MAX_METADATA_TEXT = 4096
};

const tp_circle *tp_circle_of(const tp_model *model)
{
    return model->format == &tp_format_circle || model->format == &tp_format_tflite ? model->native : NULL;
}

/* Names in a graph may be empty or repeated; a model's may not. */
static int add_constant(tp_model *model, const tp_tensor *data, size_t graph, size_t index, tp_error *err)
{
    const char *name = data->name;
    while (name && (!*name || tp_model_find(model, name)))
        name = graph ? tp_arena_printf(model->arena, "%s_%zu_%zu", name, graph, index)
                     : tp_arena_printf(model->arena, "%s_%zu", name, index);
    if (!name)
        return tp_fail_memory(err);
    if (name != data->name)
        TP_TRY(tp_tensor_rename(model->arena, data, name, &data, err));
    return tp_model_add(model, data, err);
}

static int add_constants(tp_model *model, const tp_circle *circle, bool dequantized, tp_error *err)
{
    for (size_t g = 0; g < circle->graph_count; g++)
        for (size_t i = 0; i < circle->graphs[g].tensors.count; i++) {
            const tp_circle_tensor *tensor = circle->graphs[g].tensors.items[i];
            const tp_tensor *data = tensor->data;
            if (data && dequantized)
                TP_TRY(tp_circle_dequantize(model->arena, tensor, &data, err));
            if (data)
                TP_TRY(add_constant(model, data, g, i, err));
        }
    return 0;
}

/* Short text, which is padded with NULs, is shown as it is, and anything else by its size. */
static int add_metadata_entry(tp_model *model, const char *key, const tp_tensor *bytes, tp_error *err)
{
    char text[MAX_METADATA_TEXT + 1] = {0};
    uint64_t size = bytes ? bytes->bytes : 0;
    if (size && size <= MAX_METADATA_TEXT)
        TP_TRY(tp_tensor_get_raw(bytes, 0, size, text, err));
    bool is_text = size <= MAX_METADATA_TEXT && tp_utf8_valid(tp_string_of(text));
    for (size_t i = 0; is_text && i < size; i++)
        is_text = text[i] ? (uint8_t)text[i] >= ' ' : !text[i + 1];
    return tp_metadata_set_text(&model->metadata, key, is_text ? text : tp_size_text(size).text, err);
}

static int read_model(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_circle *circle;
    if (model->native)
        return tp_fail_input(err, "this is a second graph; name one file");
    TP_TRY(tp_circle_read(model->arena, request->source, &circle, err));
    model->native = circle;
    const char *description = tp_fb_get(circle->table, MODEL_DESCRIPTION, TP_FB_STRING).data;
    if (description)
        TP_TRY(tp_metadata_set_text(&model->metadata, "description", description, err));
    tp_fb_field entries = tp_fb_get(circle->table, MODEL_METADATA, TP_FB_TABLES);
    for (size_t i = 0; i < entries.count; i++) {
        const char *key = tp_fb_get(entries.tables[i], ENTRY_NAME, TP_FB_STRING).data;
        const tp_tensor *bytes = circle->buffers[tp_fb_unsigned(entries.tables[i], ENTRY_INDEX)];
        TP_TRY(add_metadata_entry(model, key ? key : "", bytes, err));
    }
    return add_constants(model, circle, false, err);
}

static int dequantize(tp_arena *arena, const tp_model *model, tp_model **floats, tp_error *err)
{
    TP_TRY(tp_model_derive(arena, model, floats, err));
    TP_TRY(tp_metadata_merge(&(*floats)->metadata, &model->metadata, err));
    return add_constants(*floats, tp_circle_of(model), true, err);
}

static int write_model(tp_writer *writer, const tp_model *model, const char *path,
                       const tp_save_options *options, bool to_circle, tp_error *err)
{
    if (options->max_shard_size)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: a graph cannot be cut into shards", path);
    if (!tp_circle_of(model))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "%s: this format holds a graph, so it can only be written from a circle or TFLite model, "
            "without a recipe or --dtype; `tensorpress quantize` changes a graph's types",
            path);
    return tp_circle_write(writer, tp_circle_of(model), to_circle, path, err);
}

static int write_circle(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_save_options *options, tp_error *err)
{
    return write_model(writer, model, path, options, true, err);
}

static int write_tflite(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_save_options *options, tp_error *err)
{
    return write_model(writer, model, path, options, false, err);
}

static int probe_circle(const tp_probe *probe)
{
    return memcmp(probe->head + 4, CIRCLE_IDENTIFIER, 4) == 0 ? TP_PROBE_CERTAIN : 0;
}

static int probe_tflite(const tp_probe *probe)
{
    return memcmp(probe->head + 4, TFLITE_IDENTIFIER, 4) == 0 ? TP_PROBE_CERTAIN : 0;
}

const tp_format tp_format_circle = {
    .name = "circle",
    .extensions = "circle",
    .splits_itself = true,
    .probe = probe_circle,
    .read = read_model,
    .write = write_circle,
    .describe = tp_circle_describe,
    .dequantize = dequantize,
};

const tp_format tp_format_tflite = {
    .name = "tflite",
    .extensions = "tflite",
    .splits_itself = true,
    .probe = probe_tflite,
    .read = read_model,
    .write = write_tflite,
    .describe = tp_circle_describe,
    .dequantize = dequantize,
};
