#include "format/onnx/onnx.h"

#include "base/path.h"

enum {
    PROBED_FIELDS = 32,
    LARGEST_IR_VERSION = 127
};

/* There is no magic number. Top-level fields must have a ModelProto's types, and one must be the graph. */
static int probe(const tp_probe *probe)
{
    tp_error ignored;
    tp_reader reader;
    tp_reader_init(&reader, probe->source, 0, &ignored);
    tp_pb_span span = {0, probe->source->size};
    tp_pb_field field = {0};
    bool has_version = false, has_graph = false;
    for (int i = 0; i < PROBED_FIELDS && tp_pb_next(&reader, &span, &field); i++) {
        const tp_schema *known = tp_schema_find(tp_onnx_model_schema, field.number);
        if (known && field.wire_type != tp_field_kind_wire_type(known->kind))
            return 0;
        has_version |= field.number == ONNX_MODEL_IR_VERSION && field.value <= LARGEST_IR_VERSION;
        has_graph |= field.number == ONNX_MODEL_GRAPH;
    }
    bool cut_in_graph =
        reader.status < 0 && field.number == ONNX_MODEL_GRAPH && field.wire_type == TP_WIRE_BYTES;
    if (has_version && has_graph)
        return TP_PROBE_LIKELY;
    bool is_named = tp_ends_with_nocase(probe->source->name, ".onnx");
    return (has_version && (cut_in_graph || is_named)) || (has_graph && is_named) ? TP_PROBE_POSSIBLE : 0;
}

tp_onnx *tp_onnx_of(const tp_model *model)
{
    return model->format == &tp_format_onnx ? (tp_onnx *)model->native : NULL;
}

int tp_onnx_load(tp_arena *arena, const char *location, const tp_context *context, tp_model **model,
                 tp_error *err)
{
    TP_TRY(tp_model_load(arena, location, NULL, context, model, err));
    if (!tp_onnx_of(*model))
        return tp_fail_input(err, "%s: this is a %s model, not an ONNX one; export it to ONNX first",
                             location, tp_model_format(*model));
    return 0;
}

int tp_onnx_copy(tp_arena *arena, const tp_onnx *from, tp_onnx *to, tp_error *err)
{
    *to = *from;
    to->arena = arena;
    to->root = tp_message_copy(arena, from->root);
    to->graph = tp_message_child(to->root, ONNX_MODEL_GRAPH);
    return to->root ? 0 : tp_fail_memory(err);
}

uint64_t tp_onnx_file_bytes(const tp_onnx *onnx)
{
    uint64_t bytes = onnx->source->size;
    for (size_t i = 0; i < onnx->files.count; i++)
        bytes += onnx->files.items[i].source->size;
    return bytes;
}

const tp_tensor *tp_onnx_values(const tp_message *tensor)
{
    return tensor && tensor->user ? ((const tp_onnx_data *)tensor->user)->values : NULL;
}

static int write_model(tp_writer *writer, const tp_model *model, const char *path,
                       const tp_save_options *options, tp_error *err)
{
    if (!tp_onnx_of(model))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "%s: an ONNX file needs a graph, and these are weights alone; only an ONNX model whose "
            "tensors stay as they are can be converted to ONNX",
            path);
    if (options->max_shard_size)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: an ONNX model has no shards; leave out --max-shard-size",
                       path);
    const char *data_path = tp_arena_printf(writer->arena, "%s.data", path);
    if (!data_path)
        return tp_fail_memory(err);
    tp_onnx_destination to = {path, data_path, tp_path_name(data_path)};
    return tp_onnx_write(writer, tp_onnx_of(model), &to, err);
}

const tp_format tp_format_onnx = {
    .name = "onnx",
    .extensions = "onnx",
    .splits_itself = true,
    .probe = probe,
    .read = tp_onnx_read,
    .write = write_model,
    .describe = tp_onnx_describe,
    .dequantize = tp_onnx_dequantize,
};
