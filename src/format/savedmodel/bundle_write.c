/* Copying a bundle. Entries keep their shards and order, and their offsets unless some are stacked. */
#include "format/savedmodel/bundle.h"

#include <stdlib.h>

#include "base/crc.h"
#include "tensor/layout.h"

/* What the new index says of an entry. */
typedef struct placement {
    uint64_t offset, size, rows;
    uint32_t crc;
} placement;

typedef struct bundle_copy {
    tp_writer *writer;
    const tp_bundle *bundle;
    placement *placements; /* by entry */
    tp_output *output;
    uint64_t end; /* of what was added to it */
    tp_error *err;
} bundle_copy;

void tp_bundle_stack(const tp_bundle_entries *matrices)
{
    for (size_t i = 0; i < matrices->count; i++)
        matrices->items[i]->stack = matrices;
}

static bool heads_stack(const tp_bundle_entry *entry)
{
    return entry->stack && entry->stack->items[0] == entry;
}

static uint64_t row_bytes(const tp_bundle_entry *matrix)
{
    return matrix->size / matrix->shape.dims[0];
}

/* A stack's checksum follows from those of its matrices, which are checked as they are copied. */
static placement measure(const tp_bundle_entry *entry)
{
    if (!entry->stack)
        return (placement){.size = entry->size,
                           .rows = entry->shape.dims[0],
                           .crc = entry->replacement ? 0 : tp_table_unmask(entry->checksum)};
    if (!heads_stack(entry))
        return (placement){0};
    placement place = {.size = row_bytes(entry), .rows = 1};
    place.crc = ~tp_crc32c_shift(UINT32_MAX, place.size); /* that of so many zeros */
    for (size_t i = 0; i < entry->stack->count; i++) {
        const tp_bundle_entry *matrix = entry->stack->items[i];
        place.size += matrix->size;
        place.rows += matrix->shape.dims[0];
        place.crc = tp_crc32c_shift(place.crc, matrix->size) ^ tp_table_unmask(matrix->checksum);
    }
    return place;
}

static int compare_places(const void *a, const void *b)
{
    const tp_bundle_entry *x = *(const tp_bundle_entry *const *)a, *y = *(const tp_bundle_entry *const *)b;
    if (x->shard != y->shard)
        return x->shard < y->shard ? -1 : 1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static int append(bundle_copy *c, const tp_tensor *tensor)
{
    tp_stream_entry entry = {.tensor = tensor, .output = c->output, .offset = c->end};
    c->end += tensor->bytes;
    return tp_stream_add(&c->writer->stream, entry, c->err);
}

/* Bytes that no entry claims, such as padding. */
static int copy_gap(bundle_copy *c, const tp_source *shard, uint64_t begin, uint64_t end)
{
    const tp_tensor *gap;
    if (begin == end)
        return 0;
    TP_TRY(tp_tensor_stored(c->writer->arena, "padding", TP_TYPE_U8, &(tp_shape){1, {end - begin}}, shard,
                            begin, &gap, c->err));
    return append(c, gap);
}

static int copy_stored(bundle_copy *c, const tp_bundle_entry *entry)
{
    const tp_tensor *bytes;
    TP_TRY(tp_bundle_values(c->writer->arena, c->bundle, entry, TP_TYPE_U8, &(tp_shape){1, {entry->size}},
                            &bytes, c->err));
    return append(c, bytes);
}

static int copy_stack(bundle_copy *c, const tp_bundle_entry *head)
{
    static const uint8_t zero = 0;
    const tp_tensor *zeros;
    TP_TRY(
        tp_tensor_of_memory(c->writer->arena, head->name, TP_TYPE_U8, &(tp_shape){0}, &zero, &zeros, c->err));
    TP_TRY(tp_tensor_view(c->writer->arena, zeros, 0, &(tp_shape){1, {row_bytes(head)}},
                          (const uint64_t[]){0}, &zeros, c->err));
    TP_TRY(append(c, zeros));
    for (size_t i = 0; i < head->stack->count; i++)
        TP_TRY(copy_stored(c, head->stack->items[i]));
    return 0;
}

static int copy_entry(bundle_copy *c, const tp_bundle_entry *entry)
{
    placement *place = &c->placements[entry - c->bundle->entries.items];
    const tp_tensor *summed;
    place->offset = c->end;
    if (entry->stack)
        return heads_stack(entry) ? copy_stack(c, entry) : 0;
    if (!entry->replacement)
        return copy_stored(c, entry);
    TP_TRY(tp_bundle_summed(c->writer->arena, entry->replacement, &place->crc, &summed, c->err));
    return append(c, summed);
}

/* `order` has its entries, by offset. */
static int copy_shard(bundle_copy *c, const tp_source *shard, const tp_bundle_entry *const *order,
                      size_t count, const char *path)
{
    uint64_t size = shard->size, done = 0;
    for (size_t i = 0; i < count; i++) {
        if (i && order[i]->offset < order[i - 1]->offset + order[i - 1]->size)
            return tp_fail_input(c->err, "%s: tensor '%s' overlaps another; the index is damaged",
                                 shard->name, order[i]->name);
        size = size - order[i]->size + c->placements[order[i] - c->bundle->entries.items].size;
    }
    TP_TRY(tp_outputs_add(c->writer->outputs, path, size, &c->output, c->err));
    c->end = 0;
    for (size_t i = 0; i < count; i++) {
        TP_TRY(copy_gap(c, shard, done, order[i]->offset));
        TP_TRY(copy_entry(c, order[i]));
        done = order[i]->offset + order[i]->size;
    }
    return copy_gap(c, shard, done, shard->size);
}

static int copy_shards(bundle_copy *c, const char *prefix)
{
    const tp_bundle *bundle = c->bundle;
    const tp_bundle_entry **order =
        TP_NEW_ARRAY(c->writer->arena, const tp_bundle_entry *, bundle->entries.count);
    size_t count = 0;
    if (!order)
        return tp_fail_memory(c->err);
    for (size_t i = 0; i < bundle->entries.count; i++)
        if (bundle->entries.items[i].size)
            order[count++] = &bundle->entries.items[i];
    qsort((void *)order, count, sizeof *order, compare_places);

    for (size_t i = 0, first = 0, end = 0; i < bundle->shards.count; i++, first = end) {
        const char *path = tp_bundle_shard_path(c->writer->arena, prefix, i, bundle->shards.count);
        while (end < count && order[end]->shard == i)
            end++;
        TP_TRY(path ? copy_shard(c, bundle->shards.items[i], order + first, end - first, path)
                    : tp_fail_memory(c->err));
    }
    return 0;
}

static void encode_entry(tp_buffer *message, const tp_bundle_entry *entry, const placement *place)
{
    tp_shape shape = entry->shape;
    uint64_t shape_bytes = 0;
    shape.dims[0] = place->rows;
    for (unsigned axis = 0; axis < shape.rank; axis++)
        shape_bytes += 3 + tp_pb_varint_size(shape.dims[axis]);
    tp_pb_add_varint_field(message, TF_ENTRY_TYPE, (uint64_t)entry->dtype);
    tp_pb_add_bytes_header(message, TF_ENTRY_SHAPE, shape_bytes);
    for (unsigned axis = 0; axis < shape.rank; axis++) {
        tp_pb_add_bytes_header(message, TF_SHAPE_DIM, 1 + tp_pb_varint_size(shape.dims[axis]));
        tp_pb_add_varint_field(message, TF_DIM_SIZE, shape.dims[axis]);
    }
    tp_pb_add_varint_field(message, TF_ENTRY_SHARD, entry->shard);
    tp_pb_add_varint_field(message, TF_ENTRY_OFFSET, place->offset);
    tp_pb_add_varint_field(message, TF_ENTRY_SIZE, place->size);
    tp_pb_add_varint(message, TF_ENTRY_CRC << 3 | TP_WIRE_FIXED32);
    tp_buffer_add_le(message, tp_table_mask(place->crc), 4);
}

/* The header and the lists of slices stay as they are. */
static int write_new_index(const bundle_copy *c, const char *path)
{
    const tp_table *old = &c->bundle->table;
    tp_table_builder builder = {0};
    tp_buffer message = {0}, file = {0};
    for (size_t i = 0; i < old->rows.count; i++) {
        tp_table_row row = old->rows.items[i];
        message.size = 0;
        if (i == 0 || c->bundle->entries.items[i - 1].is_partitioned)
            tp_buffer_add(&message, old->bytes + row.value.begin, row.value.end - row.value.begin);
        else
            encode_entry(&message, &c->bundle->entries.items[i - 1], &c->placements[i - 1]);
        tp_table_add(&builder, row.key, (tp_string){message.data, message.size});
    }
    file.failed = message.failed;
    int status = tp_table_finish(&builder, &file, c->err);
    if (status == 0)
        status = tp_outputs_add_bytes(c->writer->outputs, path, file.data, file.size, c->err);
    tp_buffer_free(&message);
    tp_buffer_free(&file);
    return status;
}

int tp_bundle_write(tp_writer *writer, const tp_bundle *bundle, const char *prefix, tp_error *err)
{
    bundle_copy c = {writer, bundle, TP_NEW_ARRAY(writer->arena, placement, bundle->entries.count),
                     .err = err};
    const char *index = tp_arena_printf(writer->arena, "%s.index", prefix);
    bool is_changed = false;
    if (!c.placements || !index)
        return tp_fail_memory(err);
    for (size_t i = 0; i < bundle->entries.count; i++) {
        c.placements[i] = measure(&bundle->entries.items[i]);
        is_changed |= bundle->entries.items[i].replacement || bundle->entries.items[i].stack;
    }
    TP_TRY(copy_shards(&c, prefix));
    TP_TRY(tp_stream_run(&writer->stream, err));
    return is_changed ? write_new_index(&c, index)
                      : tp_outputs_add_bytes(writer->outputs, index, bundle->table.bytes,
                                             bundle->table.source->size, err);
}
