#include "format/safetensors/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"

typedef struct entry {
    const char *name;
    const uint64_t *dims;
    unsigned rank;
    tp_type type;
    uint64_t begin, bytes; /* within the data */
    size_t position;       /* in the header */
} entry;

/* All that is kept of the header, which is freed before the tensors are made: each of the two takes a hundred
 * megabytes in the largest models. */
typedef struct entry_list {
    tp_arena arena;
    entry *items;
    size_t count;
    uint64_t data_start;
} entry_list;

static int read_type(const tp_json *description, tp_type *type, tp_error *err)
{
    const char *name = tp_json_text(tp_json_get(description, "dtype"));
    if (!name)
        return tp_fail_input(err, "its 'dtype' is missing");
    *type = tp_type_from_name(name);
    if (tp_safetensors_type_order(*type) < 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "unknown dtype '%s'", name);
    return 0;
}

static int read_shape(const tp_json *description, tp_shape *shape, tp_error *err)
{
    const tp_json *dims = tp_json_get(description, "shape");
    if (!tp_json_is(dims, TP_JSON_ARRAY))
        return tp_fail_input(err, "its 'shape' is %s, not an array", tp_json_kind_name(dims));
    for (size_t i = 0; i < tp_json_count(dims); i++) {
        uint64_t dim;
        if (!tp_json_u64(tp_json_at(dims, i), &dim))
            return tp_fail_input(err, "its 'shape' holds something other than whole numbers of 0 or more");
        TP_TRY(tp_shape_push(shape, dim, err));
    }
    return 0;
}

static int read_entry(const tp_read_request *request, tp_string name, const tp_json *description,
                      entry_list *list, entry *result, tp_error *err)
{
    tp_type type;
    tp_shape shape = {0};
    if (strlen(name.data) != name.size)
        return tp_fail_input(err, "its name holds a NUL character");
    TP_TRY(read_type(description, &type, err));
    TP_TRY(read_shape(description, &shape, err));

    const tp_json *offsets = tp_json_get(description, "data_offsets");
    uint64_t end, start;
    if (tp_json_count(offsets) != 2 || !tp_json_u64(tp_json_at(offsets, 0), &result->begin) ||
        !tp_json_u64(tp_json_at(offsets, 1), &end) || end < result->begin ||
        !tp_add(list->data_start, result->begin, &start))
        return tp_fail_input(err, "its 'data_offsets' are not a valid [begin, end]");

    tp_tensor described;
    const char *kept = tp_arena_strdup(request->model->listing, name.data);
    TP_TRY(kept ? tp_tensor_describe(&described, kept, type, &shape, err) : tp_fail_memory(err));
    if (described.bytes != end - result->begin)
        return tp_fail_input(err, "the shape %s of %s needs %" PRIu64 " bytes, but its offsets span %" PRIu64,
                             tp_shape_text(&shape).text, tp_type_name(type), described.bytes,
                             end - result->begin);
    *result = (entry){kept,          tp_arena_copy(&list->arena, shape.dims, shape.rank * sizeof *shape.dims),
                      shape.rank,    type,
                      result->begin, described.bytes,
                      list->count};
    return result->dims ? tp_source_check_range(request->source, start, result->bytes, err)
                        : tp_fail_memory(err);
}

static int read_metadata(tp_model *model, const tp_json *metadata, tp_error *err)
{
    if (!tp_json_is(metadata, TP_JSON_OBJECT) && !tp_json_is(metadata, TP_JSON_NULL))
        return tp_fail_input(err, "'" TP_SAFETENSORS_METADATA "' is %s, not an object",
                             tp_json_kind_name(metadata));
    for (size_t i = 0; i < tp_json_count(metadata); i++) {
        const char *key = tp_json_key(metadata, i).data;
        const tp_json *value = tp_json_at(metadata, i);
        if (!tp_json_is(value, TP_JSON_STRING))
            return tp_fail_input(err, "the metadata '%s' is %s, not a string", key, tp_json_kind_name(value));
        TP_TRY(tp_metadata_set_string(&model->metadata, key, tp_json_string(value), err));
    }
    return 0;
}

static int compare_entries(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    if (x->begin != y->begin)
        return x->begin < y->begin ? -1 : 1;
    if (x->bytes != y->bytes)
        return x->bytes < y->bytes ? -1 : 1;
    return x->position < y->position ? -1 : 1;
}

/* Adds the tensors in the order of their data, which they must cover with no gap and no overlap. */
static int add_tensors(const tp_read_request *request, const entry_list *list, tp_error *err)
{
    qsort(list->items, list->count, sizeof *list->items, compare_entries);
    uint64_t covered = 0, data_size = request->source->size - list->data_start;
    for (const entry *e = list->items; e != list->items + list->count; e++) {
        const tp_tensor *tensor;
        tp_shape shape = {.rank = e->rank};
        memcpy(shape.dims, e->dims, e->rank * sizeof *e->dims);
        TP_TRY(tp_tensor_stored(request->model->listing, e->name, e->type, &shape, request->source,
                                list->data_start + e->begin, &tensor, err));
        TP_TRY(tp_model_add(request->model, tensor, err));
        if (e->begin != covered)
            return tp_tensor_fail(tensor, err, TP_ERR_INPUT, "its offsets %s the data before it",
                                  e->begin < covered ? "overlap" : "leave a gap after");
        covered += e->bytes;
    }
    if (covered != data_size)
        return tp_fail_input(err, "%" PRIu64 " extra bytes follow the last tensor", data_size - covered);
    return 0;
}

/* Without the parsed header, which takes four times the memory of its text. */
static size_t count_tensors(const char *header)
{
    size_t count = 0;
    for (const char *at = header; (at = strstr(at, "\"data_offsets\"")); at++)
        count++;
    return count;
}

static int read_header(tp_arena *scratch, const tp_read_request *request, entry_list *list, tp_error *err)
{
    tp_model *model = request->model;
    uint64_t length;
    char *text;
    const tp_json *header;
    TP_TRY(tp_source_read(request->source, 0, &length, sizeof length, err));
    if (!tp_range_fits(8, length, request->source->size))
        return tp_fail_input(
            err, "the file is truncated or damaged: its header of %" PRIu64 " bytes ends past its end",
            length);
    TP_TRY(tp_source_load(scratch, request->source, 8, length, &text, err));
    TP_TRY(tp_check_tensor_count(model->tensors.count + count_tensors(text), err));
    int status = tp_json_parse(scratch, text, length, &header, err);
    TP_TRY(tp_error_at(err, status, "damaged header"));

    list->data_start = 8 + length;
    list->items = TP_NEW_ARRAY(&list->arena, entry, tp_json_count(header));
    if (!list->items)
        return tp_fail_memory(err);
    for (size_t i = 0; i < tp_json_count(header); i++) {
        tp_string name = tp_json_key(header, i);
        if (tp_string_is(name, TP_SAFETENSORS_METADATA)) {
            TP_TRY(read_metadata(model, tp_json_at(header, i), err));
            continue;
        }
        status = read_entry(request, name, tp_json_at(header, i), list, &list->items[list->count], err);
        TP_TRY(
            tp_tensor_blame(&(tp_tensor){.name = name.data, .origin = request->source->name}, status, err));
        list->count++;
    }
    return 0;
}

int tp_safetensors_read(const tp_read_request *request, tp_error *err)
{
    tp_arena scratch = {0};
    entry_list list = {0};
    TP_TRY(tp_model_list_apart(request->model, err));
    int status = read_header(&scratch, request, &list, err);
    tp_arena_free(&scratch);
    status = status < 0 ? status : add_tensors(request, &list, err);
    tp_arena_free(&list.arena);
    return status;
}
