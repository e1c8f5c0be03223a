/* Copying a bundle. Every entry keeps its shard and its offset, so the index changes only in its checksums.
 */
#include "format/savedmodel/bundle.h"

#include <stdlib.h>

static int compare_places(const void *a, const void *b)
{
    const tp_bundle_entry *x = *(const tp_bundle_entry *const *)a, *y = *(const tp_bundle_entry *const *)b;
    if (x->shard != y->shard)
        return x->shard < y->shard ? -1 : 1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

/* Bytes that no entry claims, such as padding. */
static int copy_gap(tp_writer *writer, const tp_source *shard, tp_output *output, uint64_t begin,
                    uint64_t end, tp_error *err)
{
    tp_stream_entry gap = {.output = output, .offset = begin};
    if (begin == end)
        return 0;
    TP_TRY(tp_tensor_stored(writer->arena, "padding", TP_TYPE_U8, &(tp_shape){1, {end - begin}}, shard, begin,
                            &gap.tensor, err));
    return tp_stream_add(&writer->stream, gap, err);
}

static int copy_entry(tp_writer *writer, const tp_bundle *bundle, const tp_bundle_entry *entry,
                      tp_output *output, uint32_t *crc, tp_error *err)
{
    tp_stream_entry copy = {.output = output, .offset = entry->offset};
    TP_TRY(entry->replacement ? tp_bundle_summed(writer->arena, entry->replacement, crc, &copy.tensor, err)
                              : tp_bundle_values(writer->arena, bundle, entry, TP_TYPE_U8,
                                                 &(tp_shape){1, {entry->size}}, &copy.tensor, err));
    return tp_stream_add(&writer->stream, copy, err);
}

/* `crcs` gets those of the replacements, by entry. */
static int copy_shards(tp_writer *writer, const tp_bundle *bundle, const char *prefix, uint32_t *crcs,
                       tp_error *err)
{
    const tp_bundle_entry **order =
        TP_NEW_ARRAY(writer->arena, const tp_bundle_entry *, bundle->entries.count);
    size_t count = 0, next = 0;
    if (!order)
        return tp_fail_memory(err);
    for (size_t i = 0; i < bundle->entries.count; i++)
        if (bundle->entries.items[i].size)
            order[count++] = &bundle->entries.items[i];
    qsort((void *)order, count, sizeof *order, compare_places);

    for (size_t i = 0; i < bundle->shards.count; i++) {
        const tp_source *shard = bundle->shards.items[i];
        const char *path = tp_bundle_shard_path(writer->arena, prefix, i, bundle->shards.count);
        tp_output *output;
        TP_TRY(path ? tp_outputs_add(writer->outputs, path, shard->size, &output, err) : tp_fail_memory(err));
        uint64_t done = 0;
        for (; next < count && order[next]->shard == i; next++) {
            const tp_bundle_entry *entry = order[next];
            if (entry->offset < done)
                return tp_fail_input(err, "%s: tensor '%s' overlaps another; the index is damaged",
                                     shard->name, entry->name);
            TP_TRY(copy_gap(writer, shard, output, done, entry->offset, err));
            TP_TRY(copy_entry(writer, bundle, entry, output, &crcs[entry - bundle->entries.items], err));
            done = entry->offset + entry->size;
        }
        TP_TRY(copy_gap(writer, shard, output, done, shard->size, err));
    }
    return 0;
}

static int store_checksum(tp_table *table, const tp_bundle_entry *entry, uint32_t checksum, tp_error *err)
{
    tp_reader reader;
    tp_reader_init(&reader, table->source, 0, err);
    tp_pb_span span = entry->row.value;
    bool stored = false;
    for (tp_pb_field field; tp_pb_next(&reader, &span, &field);)
        if (field.number == TF_ENTRY_CRC && field.wire_type == TP_WIRE_FIXED32) {
            memcpy(table->bytes + field.payload.end - sizeof checksum, &checksum, sizeof checksum);
            stored = true;
        }
    return stored ? 0
                  : tp_fail_input(err, "%s: tensor '%s' has no checksum; the index is damaged",
                                  table->source->name, entry->name);
}

int tp_bundle_write(tp_writer *writer, tp_bundle *bundle, const char *prefix, tp_error *err)
{
    uint32_t *crcs = TP_NEW_ARRAY(writer->arena, uint32_t, bundle->entries.count);
    const char *index = tp_arena_printf(writer->arena, "%s.index", prefix);
    TP_TRY(crcs && index ? copy_shards(writer, bundle, prefix, crcs, err) : tp_fail_memory(err));
    TP_TRY(tp_stream_run(&writer->stream, err));
    for (size_t i = 0; i < bundle->entries.count; i++)
        if (bundle->entries.items[i].replacement)
            TP_TRY(store_checksum(&bundle->table, &bundle->entries.items[i], tp_table_mask(crcs[i]), err));
    tp_table_seal(&bundle->table);
    return tp_outputs_add_bytes(writer->outputs, index, bundle->table.bytes, bundle->table.source->size, err);
}
