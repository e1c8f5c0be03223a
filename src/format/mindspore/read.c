#include "format/mindspore/mindspore.h"

#include <inttypes.h>

#include "base/checked.h"
#include "codec/protobuf.h"
#include "tensor/layout.h"

enum {
    MOST_UNCOUNTED = TP_MAX_TENSORS / 5 /* with no index, counting is a second pass over the file */
};

typedef struct slice {
    uint64_t start; /* among the tensor's bytes */
    tp_pb_span bytes;
} slice;

/* A tensor's slices, joined. They may be cut anywhere, even inside a number. */
typedef struct content {
    tp_source source;
    const tp_source *file;
    const slice *slices;
    size_t count;
} content;

typedef struct entry {
    const char *name;
    const char *type;
    tp_shape shape;
    size_t first_slice;
    size_t slice_count;
    uint64_t size;
} entry;

typedef struct parser {
    tp_arena *arena;
    tp_arena scratch;
    tp_reader reader;
    TP_VECTOR(entry) entries;
    TP_VECTOR(slice) slices;
    tp_map index;
    size_t latest; /* the entry that the last value went to */
} parser;

static int read_content(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    const content *c = (const content *)source;
    size_t low = 0, high = c->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (c->slices[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    for (size_t done = 0; done < size; low++) {
        const slice *s = &c->slices[low];
        uint64_t at = s->bytes.begin + (offset + done - s->start),
                 taken = tp_min(size - done, s->bytes.end - at);
        TP_TRY(tp_source_read(c->file, at, (char *)dst + done, taken, err));
        done += taken;
    }
    return 0;
}

static int read_dims(tp_reader *reader, tp_pb_field field, tp_shape *shape, tp_error *err)
{
    if (field.wire_type == TP_WIRE_VARINT)
        return tp_shape_push(shape, field.value, err);
    for (uint64_t dim; tp_pb_next_varint(reader, &field.payload, &dim);)
        TP_TRY(tp_shape_push(shape, dim, err));
    return reader->status;
}

static int read_tensor(parser *p, tp_pb_span message, entry *value, tp_pb_span *bytes, tp_error *err)
{
    for (tp_pb_field field; tp_pb_next(&p->reader, &message, &field);) {
        if (field.number == MS_TENSOR_DIMS)
            TP_TRY(read_dims(&p->reader, field, &value->shape, err));
        else if (field.number == MS_TENSOR_TYPE && field.wire_type == TP_WIRE_BYTES)
            value->type = tp_pb_string(&p->reader, &p->scratch, &field).data;
        else if (field.number == MS_TENSOR_CONTENT && field.wire_type == TP_WIRE_BYTES)
            *bytes = field.payload;
    }
    return p->reader.status;
}

/* As in MindSpore, a name that continues adds a slice, and a name that returns replaces the tensor. */
static int add_value(parser *p, entry value, tp_pb_span bytes, tp_error *err)
{
    size_t at = p->entries.count;
    bool known = tp_map_find(&p->index, tp_string_of(value.name), &at);
    if (!known) {
        TP_TRY(TP_PUSH(&p->scratch, &p->entries, err, value));
        TP_TRY(tp_map_put(&p->scratch, &p->index, tp_string_of(value.name), at, err));
    }
    entry *whole = &p->entries.items[at];
    bool continues = known && at == p->latest;
    value.first_slice = continues ? whole->first_slice : p->slices.count;
    value.slice_count = continues ? whole->slice_count + 1 : 1;
    uint64_t start = continues ? whole->size : 0;
    value.size = start + (bytes.end - bytes.begin);
    *whole = value;
    p->latest = at;
    return TP_PUSH(p->arena, &p->slices, err, (slice){start, bytes});
}

static int read_value(parser *p, tp_pb_span message, tp_error *err)
{
    tp_string name = {0};
    tp_pb_span tensor = {0}, bytes = {0};
    bool is_map = false;
    for (tp_pb_field field; tp_pb_next(&p->reader, &message, &field);) {
        if (field.number == MS_VALUE_TAG && field.wire_type == TP_WIRE_BYTES)
            name = tp_pb_string(&p->reader, p->arena, &field);
        else if (field.number == MS_VALUE_TENSOR)
            tensor = field.payload;
        is_map |= field.number == MS_VALUE_MAP_TENSOR;
    }
    TP_TRY(p->reader.status);
    if (!name.data || strlen(name.data) != name.size)
        return tp_fail_input(err, "damaged: an entry has no valid name");
    const tp_tensor place = {.name = name.data, .origin = p->reader.source->name};
    if (is_map)
        return tp_tensor_fail(
            &place, err, TP_ERR_UNSUPPORTED,
            "a MapParameter (a hash table) is not supported; save the checkpoint without it");
    entry value = {.name = name.data};
    TP_TRY(tp_tensor_blame(&place, read_tensor(p, tensor, &value, &bytes, err), err));
    if (!value.type || !bytes.end)
        return tp_tensor_fail(
            &place, err, TP_ERR_INPUT,
            "it has no type or no data: the file is damaged, or is a parallel strategy file "
            "and holds no weights");
    return add_value(p, value, bytes, err);
}

/* Strings are UTF-32, and become metadata. */
static int add_string(tp_model *model, const char *name, const tp_source *bytes, tp_error *err)
{
    char *text;
    TP_TRY(tp_source_load(model->arena, bytes, 0, bytes->size, &text, err));
    size_t size = 0;
    for (size_t at = 0; at + 4 <= bytes->size; at += 4) {
        uint32_t code = (uint32_t)tp_load_le(text + at, 4);
        size += tp_utf8_encode(code <= 0x10FFFF ? code : 0xFFFD, text + size);
    }
    while (size && text[size - 1] == '\0')
        size--;
    return tp_metadata_set_string(&model->metadata, name, (tp_string){text, size}, err);
}

/* Some BFloat16 tensors are stored as float32, whose upper halves are the values. */
static int upper_halves(tp_arena *arena, const tp_tensor *described, const tp_source *bytes,
                        const tp_tensor **tensor, tp_error *err)
{
    uint64_t strides[TP_MAX_RANK] = {0};
    tp_shape_strides(&described->shape, strides);
    for (unsigned i = 0; i < described->shape.rank; i++)
        strides[i] *= 2;
    TP_TRY(tp_tensor_stored(arena, described->name, TP_TYPE_BF16, &(tp_shape){1, {2 * described->count}},
                            bytes, 0, tensor, err));
    return tp_tensor_view(arena, *tensor, 1, &described->shape, strides, tensor, err);
}

static int make_tensor(tp_arena *arena, const entry *e, tp_type type, const tp_source *bytes,
                       const tp_tensor **tensor, tp_error *err)
{
    tp_shape shape = e->shape;
    if (shape.rank == 1 && shape.dims[0] == 0 && bytes->size)
        shape.rank = 0; /* how older releases write a scalar */
    if (type == TP_TYPE_I4 && shape.rank == 0)
        shape = (tp_shape){1, {1}};
    if (type == TP_TYPE_I4) /* the file counts pairs */
        shape.dims[shape.rank - 1] = 2 * tp_min(shape.dims[shape.rank - 1], TP_MAX_VALUES);
    tp_tensor described;
    TP_TRY(tp_tensor_describe(&described, e->name, type, &shape, err));
    if (bytes->size == described.bytes)
        return tp_tensor_stored(arena, e->name, type, &shape, bytes, 0, tensor, err);
    if (type == TP_TYPE_BF16 && bytes->size == 2 * described.bytes)
        return upper_halves(arena, &described, bytes, tensor, err);
    return tp_tensor_fail(&described, err, TP_ERR_INPUT,
                          "the shape %s of %s needs %" PRIu64 " bytes, but it has %" PRIu64
                          ": the file is truncated or damaged",
                          tp_shape_text(&e->shape).text, e->type, described.bytes, bytes->size);
}

static int add_entry(tp_model *model, const parser *p, const entry *e, const tp_source *payloads,
                     tp_error *err)
{
    tp_type type = tp_mindspore_type(e->type);
    if (strcmp(e->type, "random_op") == 0)
        return 0; /* the state of a random number generator */
    if (type == TP_TYPE_NONE)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "tensor '%s': unknown type '%s'", e->name, e->type);
    content *bytes = TP_NEW(model->arena, content);
    if (!bytes)
        return tp_fail_memory(err);
    /* Strings are read now, which must not set off the check of the whole file. */
    *bytes = (content){{payloads->name, e->size, read_content},
                       type == TP_TYPE_STRING ? p->reader.source : payloads,
                       p->slices.items + e->first_slice,
                       e->slice_count};
    if (type == TP_TYPE_STRING)
        return add_string(model, e->name, &bytes->source, err);
    const tp_tensor *tensor;
    TP_TRY(make_tensor(model->arena, e, type, &bytes->source, &tensor, err));
    return tp_model_add(model, tensor, err);
}

/* A trailer may start where the next value would. Only its place tells it from data that looks alike. */
static int find_trailer(parser *p, uint64_t offset, const tp_source **payloads, tp_error *err)
{
    const tp_source *file = p->reader.source;
    char trailer[MS_TRAILER_BYTES];
    size_t prefix_size = sizeof MS_TRAILER_PREFIX - 1;
    if (file->size - offset > sizeof trailer)
        return 0;
    TP_TRY(tp_source_read(file, offset, trailer, 1, err));
    if (trailer[0] != MS_TRAILER_PREFIX[0])
        return 0;
    TP_TRY(tp_source_read(file, offset, trailer, sizeof trailer, err));
    if (memcmp(trailer, MS_TRAILER_PREFIX, prefix_size) != 0)
        return tp_fail_input(err, "its CRC trailer is damaged");
    uint32_t crc = __builtin_bswap32((uint32_t)tp_load_le(trailer + prefix_size, 4));
    return tp_mindspore_verified_source(p->arena, file, offset, crc, payloads, err);
}

/* Damage is left for the real pass to find. */
static size_t count_entries(const tp_source *file)
{
    tp_error ignored;
    tp_reader reader;
    tp_reader_init(&reader, file, 0, &ignored);
    tp_pb_span message = {0, file->size};
    size_t count = 0;
    for (tp_pb_field field; count <= TP_MAX_TENSORS && tp_pb_next(&reader, &message, &field) &&
                            field.number == MS_CHECKPOINT_VALUE;)
        count++;
    return count;
}

static int read_entries(parser *p, tp_model *model, tp_error *err)
{
    const tp_source *file = p->reader.source, *payloads = file;
    tp_pb_span message = {0, file->size};
    for (tp_pb_field field; payloads == file && tp_pb_next(&p->reader, &message, &field);) {
        if (field.number != MS_CHECKPOINT_VALUE || field.wire_type != TP_WIRE_BYTES)
            return tp_fail_input(err, "damaged: no entry starts at offset %" PRIu64, field.start);
        TP_TRY(read_value(p, field.payload, err));
        if (p->slices.count == MOST_UNCOUNTED)
            TP_TRY(tp_check_tensor_count(count_entries(file), err));
        if (message.begin < message.end)
            TP_TRY(find_trailer(p, message.begin, &payloads, err));
    }
    TP_TRY(p->reader.status);
    for (size_t i = 0; i < p->entries.count; i++)
        TP_TRY(add_entry(model, p, &p->entries.items[i], payloads, err));
    return 0;
}

int tp_mindspore_read(const tp_read_request *request, tp_error *err)
{
    char head[4];
    TP_TRY(tp_source_read(request->source, 0, head, sizeof head, err));
    if (tp_mindspore_is_encrypted(head))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "the checkpoint is encrypted; load it in MindSpore with dec_key, and save it without enc_key");

    parser p = {.arena = request->model->arena};
    tp_reader_init(&p.reader, request->source, 0, err);
    int status = read_entries(&p, request->model, err);
    tp_arena_free(&p.scratch);
    return status;
}
