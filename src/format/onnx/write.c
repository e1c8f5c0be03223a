#include "format/onnx/graph.h"

#include <inttypes.h>

#include "base/checked.h"

enum {
    LARGEST_PROTOBUF = INT32_MAX,
    SMALLEST_MOVED = 1024, /* shape inference reads small tensors, and only if they are in the model */
    PAGE_BYTES = 4096      /* a runtime can map a tensor that starts on a page */
};

static int add_piece(tp_writer *writer, const tp_piece *piece, tp_output *output, uint64_t offset,
                     tp_error *err)
{
    const tp_tensor *bytes = piece->producer;
    if (piece->source)
        TP_TRY(tp_tensor_stored(writer->arena, "data", TP_TYPE_U8, &(tp_shape){1, {piece->size}},
                                piece->source, piece->offset, &bytes, err));
    return tp_stream_add(&writer->stream, (tp_stream_entry){bytes, output, offset, NULL}, err);
}

int tp_onnx_write_tree(tp_writer *writer, const tp_message *root, const char *path, tp_error *err)
{
    uint64_t size = tp_message_size(root), offset = 0;
    if (size > LARGEST_PROTOBUF)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: the graph takes %s, but ONNX readers stop at 2 GiB",
                       path, tp_size_text(size).text);
    tp_pieces pieces = {0};
    tp_output *output;
    TP_TRY(tp_message_lay_out(writer->arena, root, &pieces, err));
    TP_TRY(tp_outputs_add(writer->outputs, path, size, &output, err));
    for (size_t i = 0; i < pieces.count; offset += pieces.items[i++].size)
        TP_TRY(add_piece(writer, &pieces.items[i], output, offset, err));
    return 0;
}

static int add_pair(tp_arena *arena, tp_message *tensor, const char *key, const char *value, tp_error *err)
{
    tp_message *pair;
    TP_TRY(value ? tp_message_add_child(arena, tensor, ONNX_TENSOR_EXTERNAL, &pair, err)
                 : tp_fail_memory(err));
    TP_TRY(tp_message_add_string(arena, pair, ONNX_PAIR_KEY, tp_string_of(key), err));
    return tp_message_add_string(arena, pair, ONNX_PAIR_VALUE, tp_string_of(value), err);
}

static int point_outside(tp_arena *arena, tp_message *tensor, const char *location,
                         const tp_stream_entry *entry, tp_error *err)
{
    tp_onnx_clear_values(tensor);
    TP_TRY(add_pair(arena, tensor, "location", location, err));
    TP_TRY(add_pair(arena, tensor, "offset", tp_arena_printf(arena, "%" PRIu64, entry->offset), err));
    TP_TRY(add_pair(arena, tensor, "length", tp_arena_printf(arena, "%" PRIu64, entry->tensor->bytes), err));
    return tp_message_add_int(arena, tensor, ONNX_TENSOR_LOCATION, 1, err);
}

/* What was external stays so. New values go along if the model has a data file, and all if it must. */
static bool goes_outside(const tp_onnx *onnx, const tp_message *tensor, bool too_large)
{
    const tp_onnx_data *data = tensor->user;
    if (!data || !data->raw)
        return false;
    bool is_new = tp_message_find(tensor, ONNX_TENSOR_RAW, TP_FORM_DEFERRED) != NULL;
    return tp_message_int(tensor, ONNX_TENSOR_LOCATION) == 1 ||
           (data->raw->bytes >= SMALLEST_MOVED && (too_large || (is_new && onnx->files.count)));
}

int tp_onnx_write(tp_writer *writer, const tp_onnx *onnx, const tp_onnx_destination *to, tp_error *err)
{
    tp_arena *arena = writer->arena;
    tp_message *root = tp_message_copy(arena, onnx->root);
    tp_messages tensors = {0};
    TP_TRY(root ? tp_onnx_collect(arena, root, tp_onnx_tensor_schema, &tensors, err) : tp_fail_memory(err));

    bool too_large = tp_message_size(root) > LARGEST_PROTOBUF;
    TP_VECTOR(tp_stream_entry) moved = {0};
    uint64_t size = 0;
    for (size_t i = 0; i < tensors.count; i++) {
        if (!goes_outside(onnx, tensors.items[i], too_large))
            continue;
        const tp_tensor *raw = ((const tp_onnx_data *)tensors.items[i]->user)->raw;
        tp_stream_entry entry = {raw, NULL, tp_round_up(size, raw->bytes >= PAGE_BYTES ? PAGE_BYTES : 16),
                                 NULL};
        size = entry.offset + raw->bytes;
        TP_TRY(point_outside(arena, tensors.items[i], to->data_location, &entry, err));
        TP_TRY(TP_PUSH(arena, &moved, err, entry));
    }

    tp_output *data = NULL;
    if (moved.count)
        TP_TRY(tp_outputs_add(writer->outputs, to->data_path, size, &data, err));
    for (size_t i = 0; i < moved.count; i++) {
        moved.items[i].output = data;
        TP_TRY(tp_stream_add(&writer->stream, moved.items[i], err));
    }
    return tp_onnx_write_tree(writer, root, to->path, err);
}
