/* A tensor's list of numbers, shown as the raw bytes that it stands for. Varints cannot be found by
 * arithmetic, so one pass counts them and leaves a bookmark at intervals. */
#include "format/onnx/onnx.h"

#include "base/checked.h"

enum {
    BOOKMARK_INTERVAL = 4096
};

typedef struct list_source {
    tp_source source;
    unsigned stride;
    TP_VECTOR(tp_number_cursor) bookmarks;
} list_source;

static int read_list(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    const list_source *list = (const list_source *)source;
    uint64_t bookmark = offset / list->stride / BOOKMARK_INTERVAL, end = offset + size, value;
    tp_number_cursor cursor = list->bookmarks.items[bookmark];
    tp_reader reader;
    tp_reader_init(&reader, NULL, 0, err);
    for (uint64_t at = bookmark * BOOKMARK_INTERVAL * list->stride; at < end; at += list->stride) {
        if (!tp_number_cursor_next(&cursor, &reader, &value))
            return reader.status < 0 ? reader.status
                                     : tp_fail(err, TP_ERR_IO, "%s: the file changed while it was being read",
                                               source->name);
        uint64_t from = tp_max(at, offset), to = tp_min(at + list->stride, end);
        if (from < to)
            memcpy((char *)dst + (from - offset), (const char *)&value + (from - at), to - from);
    }
    return 0;
}

/* The usual case: floats in one packed field, which are their own raw bytes. */
static bool find_packed_floats(const tp_message *tensor, uint32_t number, tp_reader *reader,
                               tp_pb_span *payload)
{
    size_t count = 0;
    for (size_t i = 0; i < tensor->fields.count; i++)
        count += tensor->fields.items[i].number == number;
    const tp_field *field = tp_message_find(tensor, number, TP_FORM_RECORDS);
    if (count != 1 || !field || (number != ONNX_TENSOR_FLOATS && number != ONNX_TENSOR_DOUBLES))
        return false;
    tp_pb_span span = {field->offset, field->offset + field->value};
    tp_pb_field record;
    if (!tp_pb_next(reader, &span, &record) || record.wire_type != TP_WIRE_BYTES || span.begin < span.end)
        return false;
    *payload = record.payload;
    return true;
}

int tp_onnx_list_bytes(const tp_onnx *onnx, const tp_message *tensor, const tp_source **source,
                       uint64_t *offset, uint64_t *size, tp_error *err)
{
    const tp_onnx_element *element = tp_onnx_element_of(tp_message_int(tensor, ONNX_TENSOR_TYPE));
    tp_reader reader;
    tp_reader_init(&reader, onnx->source, 0, err);
    tp_pb_span payload;
    if (find_packed_floats(tensor, element->field, &reader, &payload)) {
        *source = onnx->source;
        *offset = payload.begin;
        *size = payload.end - payload.begin;
        return 0;
    }

    /* Bookmarks point into a copy, which outlasts any edit of the tensor. */
    const tp_message *copy = tp_message_copy(onnx->arena, tensor);
    list_source *list = TP_NEW(onnx->arena, list_source);
    if (!copy || !list)
        return tp_fail_memory(err);
    tp_number_cursor cursor = tp_message_cursor(copy, element->field);
    uint64_t count = 0;
    for (uint64_t value;; count++) {
        if (count % BOOKMARK_INTERVAL == 0)
            TP_TRY(TP_PUSH(onnx->arena, &list->bookmarks, err, cursor));
        if (!tp_number_cursor_next(&cursor, &reader, &value))
            break;
    }
    list->stride = element->stride;
    list->source = (tp_source){onnx->source->name, count * element->stride, read_list};
    *source = &list->source;
    *offset = 0;
    *size = list->source.size;
    return reader.status;
}
