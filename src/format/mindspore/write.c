#include "format/mindspore/mindspore.h"

#include "base/checked.h"
#include "base/crc.h"
#include "codec/protobuf.h"
#include "format/refuse.h"
#include "tensor/layout.h"

enum {
    SLICE_BYTES = 512 << 20
};

/* One value of the file: a header, then the bytes of `payload`. */
typedef struct piece {
    size_t header_size;
    const tp_tensor *payload;
    uint32_t crc;
} piece;

typedef struct plan {
    tp_arena *arena;
    TP_VECTOR(piece) pieces;
    tp_buffer headers; /* back to back */
    uint64_t payload_size;
} plan;

static int add_piece(plan *p, const char *type, const tp_shape *dims, const tp_tensor *payload, tp_error *err)
{
    tp_string name = tp_string_of(payload->name);
    uint64_t tensor_size = tp_pb_bytes_field_size(MS_TENSOR_TYPE, strlen(type)) +
                           tp_pb_bytes_field_size(MS_TENSOR_CONTENT, payload->bytes);
    for (unsigned i = 0; i < dims->rank; i++)
        tensor_size += 1 + tp_pb_varint_size(dims->dims[i]);

    tp_buffer *out = &p->headers;
    size_t start = out->size;
    tp_pb_add_bytes_header(out, MS_CHECKPOINT_VALUE,
                           tp_pb_bytes_field_size(MS_VALUE_TAG, name.size) +
                               tp_pb_bytes_field_size(MS_VALUE_TENSOR, tensor_size));
    tp_pb_add_bytes_field(out, MS_VALUE_TAG, name);
    tp_pb_add_bytes_header(out, MS_VALUE_TENSOR, tensor_size);
    for (unsigned i = 0; i < dims->rank; i++)
        tp_pb_add_varint_field(out, MS_TENSOR_DIMS, dims->dims[i]);
    tp_pb_add_bytes_field(out, MS_TENSOR_TYPE, tp_string_of(type));
    tp_pb_add_bytes_header(out, MS_TENSOR_CONTENT, payload->bytes);
    p->payload_size += payload->bytes;
    return TP_PUSH(p->arena, &p->pieces, err, (piece){out->size - start, payload, 0});
}

static int check_dims(const tp_tensor *tensor, const tp_shape *dims, tp_error *err)
{
    if (dims->rank == 1 && dims->dims[0] == 0)
        return tp_tensor_fail(
            tensor, err, TP_ERR_UNSUPPORTED,
            "MindSpore would load the shape [0] as a scalar; drop the tensor with a recipe");
    for (unsigned i = 0; i < dims->rank; i++)
        if (dims->dims[i] > INT32_MAX)
            return tp_tensor_fail(
                tensor, err, TP_ERR_UNSUPPORTED,
                "MindSpore cannot load the shape %s, as a dimension is over 2^31 - 1; reshape "
                "the tensor with a recipe",
                tp_shape_text(dims).text);
    return 0;
}

static int add_tensor(plan *p, const tp_tensor *tensor, tp_error *err)
{
    const char *type = tp_mindspore_type_name(tensor->type);
    tp_shape dims;
    TP_TRY(tp_check_storable(tensor, "a MindSpore checkpoint", type != NULL, err));
    TP_TRY(tp_shape_in_blocks(tensor, &dims, err));
    TP_TRY(check_dims(tensor, &dims, err));
    if (tensor->bytes <= SLICE_BYTES)
        return add_piece(p, type, &dims, tensor, err);
    uint64_t step =
        SLICE_BYTES / tp_type_block_bytes(tensor->type) * (uint64_t)tp_type_block_length(tensor->type);
    for (uint64_t first = 0; first < tensor->count; first += step) {
        const tp_tensor *slice;
        TP_TRY(tp_tensor_slice(p->arena, tensor, first, tp_min(step, tensor->count - first), &slice, err));
        TP_TRY(add_piece(p, type, &dims, slice, err));
    }
    return 0;
}

/* A string is UTF-32, and an empty one is a single NUL. */
static int add_string(plan *p, const char *name, tp_string text, tp_error *err)
{
    uint32_t *codes = TP_NEW_ARRAY(p->arena, uint32_t, text.size + 1);
    size_t count = 0;
    if (!codes)
        return tp_fail_memory(err);
    for (size_t at = 0, length; at < text.size; at += tp_max(length, 1), count++) {
        length = tp_utf8_decode((tp_string){text.data + at, text.size - at}, &codes[count]);
        codes[count] = length ? codes[count] : 0xFFFD;
    }
    const tp_tensor *payload;
    TP_TRY(tp_tensor_of_memory(p->arena, name, TP_TYPE_U32, &(tp_shape){1, {tp_max(count, 1)}}, codes,
                               &payload, err));
    return add_piece(p, "str", &(tp_shape){1, {0}}, payload, err);
}

/* Only another checkpoint's strings carry over: MindSpore would take other metadata for parameters. */
static int plan_model(plan *p, const tp_model *model, tp_error *err)
{
    for (size_t i = 0; i < model->tensors.count; i++)
        TP_TRY(add_tensor(p, model->tensors.items[i], err));
    for (size_t i = 0; model->format == &tp_format_mindspore && i < model->metadata.items.count; i++) {
        const tp_metadata_item *item = &model->metadata.items.items[i];
        if (item->value.type == TP_VALUE_STRING && !item->value.is_array && !tp_model_find(model, item->key))
            TP_TRY(add_string(p, item->key, tp_value_string(&item->value), err));
    }
    return tp_buffer_check(&p->headers, err);
}

static int write_trailer(const plan *p, tp_output *output, uint64_t offset, tp_error *err)
{
    uint32_t crc = 0;
    const char *header = p->headers.data;
    for (const piece *at = p->pieces.items; at != TP_END(&p->pieces); header += at++->header_size)
        crc = tp_crc32_shift(tp_crc32(crc, header, at->header_size), at->payload->bytes) ^ at->crc;
    char trailer[MS_TRAILER_BYTES] = MS_TRAILER_PREFIX;
    crc = __builtin_bswap32(crc);
    memcpy(trailer + sizeof trailer - sizeof crc, &crc, sizeof crc);
    return tp_output_write(output, offset, trailer, sizeof trailer, err);
}

static int write_file(tp_writer *writer, plan *p, const char *path, bool with_crc, tp_error *err)
{
    if (p->pieces.count == 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: a MindSpore checkpoint needs at least one tensor", path);
    tp_output *output;
    TP_TRY(tp_outputs_add(writer->outputs, path,
                          p->headers.size + p->payload_size + (with_crc ? MS_TRAILER_BYTES : 0), &output,
                          err));
    uint64_t offset = 0;
    const char *header = p->headers.data;
    for (piece *at = p->pieces.items; at != TP_END(&p->pieces); header += at++->header_size) {
        TP_TRY(tp_output_write(output, offset, header, at->header_size, err));
        offset += at->header_size;
        tp_stream_entry entry = {at->payload, output, offset, with_crc ? &at->crc : NULL};
        TP_TRY(tp_stream_add(&writer->stream, entry, err));
        offset += at->payload->bytes;
    }
    if (!with_crc)
        return 0;
    TP_TRY(tp_stream_run(&writer->stream, err));
    return write_trailer(p, output, offset, err);
}

int tp_mindspore_write(tp_writer *writer, const tp_model *model, const char *path,
                       const tp_save_options *options, tp_error *err)
{
    plan p = {.arena = writer->arena};
    int status = plan_model(&p, model, err);
    if (status == 0)
        status = write_file(writer, &p, path, options->crc, err);
    tp_buffer_free(&p.headers);
    return status;
}
