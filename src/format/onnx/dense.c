/* The values of a TensorProto: raw data, a list of numbers, or a range of another file. */
#include "format/onnx/onnx.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"

typedef struct byte_range {
    const tp_source *source;
    uint64_t offset;
    uint64_t size;
} byte_range;

static const uint64_t UNKNOWN_SIZE = UINT64_MAX;

int tp_onnx_read_dims(const tp_message *tensor, uint32_t field, tp_shape *shape, tp_error *err)
{
    tp_reader reader;
    tp_reader_init(&reader, NULL, 0, err);
    tp_number_cursor cursor = tp_message_cursor(tensor, field);
    *shape = (tp_shape){0};
    for (uint64_t dim; tp_number_cursor_next(&cursor, &reader, &dim);)
        TP_TRY(dim > INT64_MAX ? tp_fail_input(err, "a dimension is negative")
                               : tp_shape_push(shape, dim, err));
    return reader.status;
}

/* One spelling for each file. No reader takes a location with "..", even one that stays inside. */
static int tidy_location(tp_arena *arena, tp_string location, const char **tidy, tp_error *err)
{
    char *out = tp_arena_alloc(arena, location.size + 1, 1);
    if (!out)
        return tp_fail_memory(err);
    *tidy = out;
    bool escapes = location.data[0] == '/' || strlen(location.data) != location.size;
    for (const char *at = location.data; *at; at += strspn(at, "/")) {
        tp_string part = {at, strcspn(at, "/")};
        at += part.size;
        escapes |= tp_string_is(part, "..");
        if (tp_string_is(part, "."))
            continue;
        if (out != *tidy)
            *out++ = '/';
        memcpy(out, part.data, part.size);
        out += part.size;
    }
    if (escapes)
        return tp_fail_input(err,
                             "the external data '%s' is outside the model's folder; save the model again "
                             "with its data beside it",
                             location.data);
    return **tidy ? 0 : tp_fail_input(err, "its external data has no location");
}

static int open_data_file(tp_model *model, tp_onnx *onnx, tp_string location, const tp_source **source,
                          tp_error *err)
{
    tp_onnx_file file;
    size_t index = onnx->files.count;
    TP_TRY(tidy_location(model->arena, location, &file.location, err));
    if (!tp_map_find(&onnx->file_index, tp_string_of(file.location), &index)) {
        const char *folder = tp_path_parent(model->arena, onnx->source->name), *path;
        TP_TRY(folder ? tp_path_inside(model->arena, folder, file.location, &path, err)
                      : tp_fail_memory(err));
        if (!tp_model_has_file(model, path))
            return tp_fail_input(err, "the external data '%s' is missing; put it at %s", file.location, path);
        TP_TRY(tp_model_open_source(model, path, &file.source, err));
        TP_TRY(TP_PUSH(model->arena, &onnx->files, err, file));
        TP_TRY(tp_map_put(model->arena, &onnx->file_index, tp_string_of(file.location), index, err));
    }
    *source = onnx->files.items[index].source;
    return 0;
}

/* range->size comes in as what the shape needs, and stays so if no length is given. */
static int find_external(tp_model *model, tp_onnx *onnx, const tp_message *tensor, byte_range *range,
                         tp_error *err)
{
    tp_string location = {"", 0};
    const tp_message *pair;
    for (size_t at = 0; (pair = tp_message_next(tensor, ONNX_TENSOR_EXTERNAL, &at));) {
        tp_string key = tp_message_string(pair, ONNX_PAIR_KEY),
                  value = tp_message_string(pair, ONNX_PAIR_VALUE);
        uint64_t *number = tp_string_is(key, "offset") ? &range->offset : NULL;
        number = tp_string_is(key, "length") ? &range->size : number;
        if (number && !tp_parse_u64(value, number))
            return tp_fail_input(err, "the %s of its external data, '%s', is no number", key.data,
                                 value.data);
        location = tp_string_is(key, "location") ? value : location;
    }
    TP_TRY(open_data_file(model, onnx, location, &range->source, err));
    if (range->size == UNKNOWN_SIZE)
        range->size = range->source->size - tp_min(range->offset, range->source->size);
    return tp_source_check_range(range->source, range->offset, range->size, err);
}

/* Leaves the source NULL if the tensor has no bytes that we can name. */
static int find_bytes(tp_model *model, tp_onnx *onnx, const tp_message *tensor, uint64_t needed,
                      byte_range *range, tp_error *err)
{
    const tp_field *raw = tp_message_find(tensor, ONNX_TENSOR_RAW, TP_FORM_STORED);
    *range = (byte_range){.size = needed};
    if (tp_message_int(tensor, ONNX_TENSOR_LOCATION) == 1)
        TP_TRY(find_external(model, onnx, tensor, range, err));
    else if (raw)
        *range = (byte_range){raw->source, raw->offset, raw->value};
    else if (needed != UNKNOWN_SIZE)
        TP_TRY(tp_onnx_list_bytes(onnx, tensor, &range->source, &range->offset, &range->size, err));
    if (needed != UNKNOWN_SIZE && range->size != needed)
        return tp_fail_input(err, "it has %" PRIu64 " bytes of data, but its type and shape need %" PRIu64,
                             range->size, needed);
    return 0;
}

typedef struct narrow_values {
    const tp_tensor *bytes;
    const tp_onnx_element *element;
} narrow_values;

/* Values of 2 or 4 bits, packed from the low end of each byte. */
static int read_narrow(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const narrow_values *narrow = tensor->state;
    unsigned bits = narrow->element->bits, per_byte = 8 / bits, sign = 1U << (bits - 1);
    size_t skipped = first % per_byte;
    const void *packed;
    TP_TRY(tp_tensor_borrow(narrow->bytes, first / per_byte, tp_divide_up(skipped + count, per_byte), &packed,
                            worker, err));
    for (size_t i = 0, at = skipped; i < count; i++, at++) {
        unsigned code =
            (unsigned)((const uint8_t *)packed)[at / per_byte] >> (at % per_byte * bits) & (2 * sign - 1);
        if (tensor->type == TP_TYPE_F32)
            ((float *)dst)[i] = code & sign ? -e2m1[code & 7] : e2m1[code & 7];
        else
            ((uint8_t *)dst)[i] = (uint8_t)(tensor->type == TP_TYPE_I8 ? (code ^ sign) - sign : code);
    }
    return 0;
}

/* We have no 2-bit types and no half bytes, so such values are shown in a wider type. */
static int widen(tp_arena *arena, const tp_onnx_element *element, const tp_shape *shape, tp_onnx_data *data,
                 tp_error *err)
{
    tp_type type = element->type == TP_TYPE_F4 ? TP_TYPE_F32
                   : element->name[0] == 'u'   ? TP_TYPE_U8
                                               : TP_TYPE_I8;
    narrow_values narrow = {data->raw, element};
    return tp_tensor_produce(arena, data->raw, type, shape,
                             (tp_producer){read_narrow, &narrow, sizeof narrow}, &data->values, err);
}

/* From the first string to the end of the last, with the lengths that lie between them. */
static int attach_strings(tp_arena *arena, const tp_message *tensor, const tp_tensor **values, tp_error *err)
{
    const tp_field *first = NULL, *last = NULL;
    for (const tp_field *field = tensor->fields.items; field != TP_END(&tensor->fields); field++)
        if (field->number == ONNX_TENSOR_STRINGS &&
            (field->form == TP_FORM_STORED || field->form == TP_FORM_RECORDS)) {
            first = first ? first : field;
            last = field;
        }
    if (!first)
        return 0;
    tp_extent bytes = {first->offset, last->offset + last->value - first->offset};
    return tp_tensor_attach_text(arena, first->source, bytes, values, err);
}

static int make_data(tp_model *model, tp_onnx *onnx, const tp_message *tensor, const char *name,
                     tp_onnx_data *data, tp_error *err)
{
    tp_arena *arena = model->arena;
    const tp_onnx_element *element = tp_onnx_element_of(tp_message_int(tensor, ONNX_TENSOR_TYPE));
    bool readable = element->bits && !tp_message_has(tensor, ONNX_TENSOR_SEGMENT);
    const char *problem = element->type == TP_TYPE_STRING ? "strings have no numeric values"
                          : element->bits                 ? "a tensor in segments is not supported"
                                                          : "its element type is not supported";
    tp_shape shape;
    byte_range range;
    TP_TRY(tp_onnx_read_dims(tensor, ONNX_TENSOR_DIMS, &shape, err));
    TP_TRY(tp_tensor_unreadable(arena, name, element->type == TP_TYPE_STRING ? TP_TYPE_STRING : TP_TYPE_U8,
                                &shape, problem, &data->values, err));
    if (element->type == TP_TYPE_STRING)
        TP_TRY(attach_strings(arena, tensor, &data->values, err));
    uint64_t count = data->values->count;
    TP_TRY(find_bytes(model, onnx, tensor, readable ? tp_divide_up(count * element->bits, 8) : UNKNOWN_SIZE,
                      &range, err));
    if (!range.source)
        return 0;
    if (readable && element->type != TP_TYPE_NONE && count % tp_type_block_length(element->type) == 0) {
        TP_TRY(tp_tensor_stored(arena, name, element->type, &shape, range.source, range.offset, &data->raw,
                                err));
        data->values = data->raw;
        return 0;
    }
    TP_TRY(tp_tensor_stored(arena, name, TP_TYPE_U8, &(tp_shape){1, {range.size}}, range.source, range.offset,
                            &data->raw, err));
    return readable ? widen(arena, element, &shape, data, err) : 0;
}

int tp_onnx_attach_dense(tp_model *model, tp_onnx *onnx, tp_message *tensor, const char *name, tp_error *err)
{
    tp_onnx_data *data = TP_NEW(model->arena, tp_onnx_data);
    tensor->user = data;
    int status = data ? make_data(model, onnx, tensor, name, data, err) : tp_fail_memory(err);
    return tp_error_at(err, status, "tensor '%s'", name);
}
