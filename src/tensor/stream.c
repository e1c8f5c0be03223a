#include "tensor/stream.h"

#include "base/crc.h"
#include "base/map.h"
#include "tensor/tiles.h"

/* The entries that read one input form a chain. */
typedef struct stream_job {
    const tp_stream_entry *entries;
    const tp_tensor **inputs;
    size_t input_count;
    size_t *first_entry; /* for each input */
    size_t *next_entry;  /* for each entry; SIZE_MAX ends the chain */
} stream_job;

int tp_stream_add(tp_stream *stream, tp_stream_entry entry, tp_error *err)
{
    if (entry.tensor->problem)
        return tp_tensor_fail(entry.tensor, err, TP_ERR_UNSUPPORTED, "%s", entry.tensor->problem);
    if (entry.crc)
        *entry.crc = 0;
    return TP_PUSH(stream->arena, &stream->entries, err, entry);
}

static int write_tile(const tp_stream_entry *entry, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const tp_tensor *tensor = entry->tensor;
    uint64_t start = tp_type_bytes(tensor->type, tile->first),
             size = tp_type_bytes(tensor->type, tile->count);
    const void *data;
    TP_TRY(
        tp_tensor_blame(tensor, tp_tensor_borrow(tensor, tile->first, tile->count, &data, worker, err), err));
    if (entry->crc) {
        uint32_t share = tp_crc32_shift(tp_crc32(0, data, size), tensor->bytes - start - size);
        __atomic_fetch_xor(entry->crc, share, __ATOMIC_RELAXED);
    }
    return tp_output_write(entry->output, entry->offset + start, data, size, err);
}

static int visit_tile(void *context, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const stream_job *job = context;
    size_t at = job->first_entry[tile->item];
    if (job->next_entry[at] == SIZE_MAX)
        return write_tile(&job->entries[at], tile, worker, err);

    tp_held_tile held = {job->inputs[tile->item], tile->first, tile->count, NULL};
    int status = tp_tensor_borrow(held.tensor, held.first, held.count, &held.data, worker, err);
    TP_TRY(tp_tensor_blame(held.tensor, status, err));
    worker->held = &held;
    for (unsigned depth = worker->depth; status == 0 && at != SIZE_MAX; at = job->next_entry[at]) {
        status = write_tile(&job->entries[at], tile, worker, err);
        worker->depth = depth;
    }
    worker->held = NULL;
    return status;
}

static int group_by_input(tp_arena *arena, stream_job *job, size_t count, tp_error *err)
{
    job->inputs = TP_NEW_ARRAY(arena, const tp_tensor *, count);
    job->first_entry = TP_NEW_ARRAY(arena, size_t, count);
    job->next_entry = TP_NEW_ARRAY(arena, size_t, count);
    if (!job->inputs || !job->first_entry || !job->next_entry)
        return tp_fail_memory(err);
    tp_map seen = {0};
    for (size_t i = 0; i < count; i++) {
        size_t group = job->input_count;
        const tp_tensor *tensor = job->entries[i].tensor;
        job->inputs[group] = tensor->input ? tensor->input : tensor;
        tp_string address = {(const char *)&job->inputs[group], sizeof(const tp_tensor *)};
        bool known = tp_map_find(&seen, address, &group);
        if (!known)
            TP_TRY(tp_map_put(arena, &seen, address, job->input_count++, err));
        job->next_entry[i] = known ? job->first_entry[group] : SIZE_MAX;
        job->first_entry[group] = i;
    }
    return 0;
}

int tp_stream_run(tp_stream *stream, tp_error *err)
{
    stream_job job = {.entries = stream->entries.items};
    size_t count = stream->entries.count;
    stream->entries.count = 0;
    if (count == 0 || tp_context_or_default(stream->context)->dry_run)
        return 0;
    TP_TRY(group_by_input(stream->arena, &job, count, err));
    return tp_tiles_run(stream->context, "writing", job.inputs, job.input_count, visit_tile, &job, err);
}
