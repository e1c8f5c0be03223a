/* Finds the external data of an ONNX file, which must be here before the format can open it. */
#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/protobuf.h"
#include "remote/hub/repository.h"

typedef enum message {
    MODEL,
    FUNCTION,
    GRAPH,
    NODE,
    ATTRIBUTE,
    SPARSE_TENSOR,
    TENSOR,
    EXTERNAL_DATA,
} message;

/* Every field on a way from the model to a tensor's external_data. */
static const struct {
    message parent;
    uint32_t field;
    message child;
} ways[] = {
    {MODEL, 7, GRAPH},
    {MODEL, 25, FUNCTION},
    {FUNCTION, 7, NODE},
    {FUNCTION, 11, ATTRIBUTE},
    {GRAPH, 1, NODE},
    {GRAPH, 5, TENSOR},
    {GRAPH, 15, SPARSE_TENSOR},
    {NODE, 5, ATTRIBUTE},
    {ATTRIBUTE, 5, TENSOR},
    {ATTRIBUTE, 6, GRAPH},
    {ATTRIBUTE, 10, TENSOR},
    {ATTRIBUTE, 11, GRAPH},
    {ATTRIBUTE, 22, SPARSE_TENSOR},
    {ATTRIBUTE, 23, SPARSE_TENSOR},
    {SPARSE_TENSOR, 1, TENSOR},
    {SPARSE_TENSOR, 2, TENSOR},
    {TENSOR, 13, EXTERNAL_DATA},
};

static int read_entry(tp_arena *arena, tp_reader *reader, tp_pb_span span, tp_names *locations)
{
    tp_string key = {0}, value = {0};
    for (tp_pb_field field; tp_pb_next(reader, &span, &field);)
        if (field.number == 1)
            key = tp_pb_string(reader, arena, &field);
        else
            value = tp_pb_string(reader, arena, &field);
    if (reader->status < 0 || !tp_string_is(key, "location") || !value.size)
        return reader->status;
    return TP_PUSH(arena, locations, reader->err, value.data);
}

static int search(tp_arena *arena, tp_reader *reader, tp_pb_span span, message kind, unsigned depth,
                  tp_names *locations)
{
    if (kind == EXTERNAL_DATA)
        return read_entry(arena, reader, span, locations);
    for (tp_pb_field field; depth < TP_MAX_NESTING && tp_pb_next(reader, &span, &field);) {
        for (size_t i = 0; i < TP_COUNT_OF(ways); i++) {
            if (ways[i].parent == kind && ways[i].field == field.number)
                TP_TRY(search(arena, reader, field.payload, ways[i].child, depth + 1, locations));
        }
    }
    return reader->status;
}

int hub_onnx_data_files(tp_arena *arena, const tp_source *source, tp_names *locations, tp_error *err)
{
    tp_reader reader;
    tp_reader_init(&reader, source, 0, err);
    int status = search(arena, &reader, (tp_pb_span){0, source->size}, MODEL, 0, locations);
    return status == TP_ERR_INPUT ? 0 : status; /* the format's reader describes damage better */
}
