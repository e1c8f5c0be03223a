#include "format/onnx/graph.h"

#include <inttypes.h>

#include "base/checked.h"
#include "format/message_file.h"

enum {
    LARGEST_PROTOBUF = INT32_MAX,
    PAGE_BYTES = 4096 /* a runtime can map a tensor that starts on a page */
};

/* Sends tensors to the data file. The model's own tree stays as it is. */
typedef struct mover {
    tp_arena *arena;
    const tp_onnx *onnx;
    const char *location;
    bool too_large; /* for one file */
    TP_VECTOR(tp_stream_entry) moved;
    uint64_t size; /* of the data file */
} mover;

int tp_onnx_write_tree(tp_writer *writer, const tp_message *root, const char *path, tp_error *err)
{
    uint64_t size = tp_message_size(root);
    if (size > LARGEST_PROTOBUF)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: the graph takes %s, but ONNX readers stop at 2 GiB",
                       path, tp_size_text(size).text);
    return tp_writer_add_message(writer, root, path, err);
}

static int add_pair(tp_arena *arena, tp_message *tensor, const char *key, const char *value, tp_error *err)
{
    tp_message *pair;
    TP_TRY(value ? tp_message_add_child(arena, tensor, ONNX_TENSOR_EXTERNAL, &pair, err)
                 : tp_fail_memory(err));
    TP_TRY(tp_message_add_string(arena, pair, ONNX_PAIR_KEY, tp_string_of(key), err));
    return tp_message_add_string(arena, pair, ONNX_PAIR_VALUE, tp_string_of(value), err);
}

int tp_onnx_point_outside(tp_arena *arena, tp_message *tensor, const char *location, uint64_t offset,
                          uint64_t size, tp_error *err)
{
    tp_onnx_clear_values(tensor);
    TP_TRY(add_pair(arena, tensor, "location", location, err));
    TP_TRY(add_pair(arena, tensor, "offset", tp_arena_printf(arena, "%" PRIu64, offset), err));
    TP_TRY(add_pair(arena, tensor, "length", tp_arena_printf(arena, "%" PRIu64, size), err));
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
           (data->raw->bytes >= ONNX_SMALLEST_EXTERNAL && (too_large || (is_new && onnx->files.count)));
}

static int move_tensor(mover *m, tp_message **tensor, tp_error *err)
{
    const tp_tensor *raw = ((const tp_onnx_data *)(*tensor)->user)->raw;
    tp_stream_entry entry = {raw, .offset = tp_round_up(m->size, raw->bytes >= PAGE_BYTES ? PAGE_BYTES : 16)};
    m->size = entry.offset + raw->bytes;
    *tensor = tp_message_copy(m->arena, *tensor);
    TP_TRY(*tensor ? tp_onnx_point_outside(m->arena, *tensor, m->location, entry.offset, raw->bytes, err)
                   : tp_fail_memory(err));
    return TP_PUSH(m->arena, &m->moved, err, entry);
}

/* Replaces the message by a copy if anything at or below it changes. What does not change is shared. */
static int move_tensors(mover *m, tp_message **message, tp_error *err)
{
    const tp_message *original = *message;
    if (original->schema == tp_onnx_tensor_schema)
        return goes_outside(m->onnx, original, m->too_large) ? move_tensor(m, message, err) : 0;
    for (size_t i = 0; i < original->fields.count; i++) {
        if (original->fields.items[i].form != TP_FORM_CHILD)
            continue;
        tp_message *child = original->fields.items[i].child;
        TP_TRY(move_tensors(m, &child, err));
        if (child == original->fields.items[i].child)
            continue;
        if (*message == original && !(*message = tp_message_copy_fields(m->arena, original)))
            return tp_fail_memory(err);
        (*message)->fields.items[i].child = child;
    }
    return 0;
}

int tp_onnx_write(tp_writer *writer, const tp_onnx *onnx, const tp_onnx_destination *to, tp_error *err)
{
    tp_message *root = onnx->root;
    mover m = {writer->arena, onnx, to->data_location, .too_large = tp_message_size(root) > LARGEST_PROTOBUF};
    TP_TRY(move_tensors(&m, &root, err));
    tp_output *data = NULL;
    if (m.moved.count)
        TP_TRY(tp_outputs_add(writer->outputs, to->data_path, m.size, &data, err));
    for (size_t i = 0; i < m.moved.count; i++) {
        m.moved.items[i].output = data;
        TP_TRY(tp_stream_add(&writer->stream, m.moved.items[i], err));
    }
    return tp_onnx_write_tree(writer, root, to->path, err);
}
