#include "tensor/stream.h"

#include "base/checked.h"
#include "base/crc.h"
#include "base/map.h"
#include "tensor/encoder.h"
#include "tensor/tiles.h"

enum {
    WRITE_BYTES = 448 * 1024, /* a byte costs half as much in such a write as in one of 56 kB */
    FEWEST_TASKS = 64         /* for each thread, so that they end at about the same time */
};

/* The entries that read one input, or that one encoder fills, form a chain. */
typedef struct chains {
    TP_VECTOR(size_t) heads;
    tp_map index; /* from the address of what they share to its place in `heads` */
} chains;

typedef struct encoder_task {
    size_t head;
    uint64_t first; /* channel */
} encoder_task;

typedef struct stream_job {
    tp_arena *arena;
    const tp_stream_entry *entries;
    size_t *next_entry; /* for each entry; SIZE_MAX ends the chain */
    chains plain, encoded;
    TP_VECTOR(const tp_tensor *) inputs; /* of each plain chain */
    TP_VECTOR(encoder_task) tasks;
    tp_progress progress; /* of those tasks */
} stream_job;

int tp_stream_add(tp_stream *stream, tp_stream_entry entry, tp_error *err)
{
    if (entry.tensor->problem)
        return tp_tensor_fail(entry.tensor, err, TP_ERR_UNSUPPORTED, "%s", entry.tensor->problem);
    if (entry.crc)
        *entry.crc = 0;
    return TP_PUSH(stream->arena, &stream->entries, err, entry);
}

static int write_bytes(const tp_stream_entry *entry, uint64_t start, const void *data, size_t size,
                       tp_error *err)
{
    if (entry->crc) {
        uint32_t share = tp_crc32_shift(tp_crc32(0, data, size), entry->tensor->bytes - start - size);
        __atomic_fetch_xor(entry->crc, share, __ATOMIC_RELAXED);
    }
    return tp_output_write(entry->output, entry->offset + start, data, size, err);
}

/* Joined tiles are read one by one, so that each fits the cache, and written together. */
static int write_tiles(const tp_stream_entry *entry, const tp_tile *tiles, size_t step, tp_worker *worker,
                       tp_error *err)
{
    const tp_tensor *tensor = entry->tensor;
    size_t size = tp_type_bytes(tensor->type, tiles->count);
    char *data = tp_worker_scratch(worker, size);
    int status = data ? 0 : tp_fail_memory(err);
    for (size_t done = 0; status == 0 && done < tiles->count; done += step)
        status = tp_tensor_read(tensor, tiles->first + done, tp_min(step, tiles->count - done),
                                data + tp_type_bytes(tensor->type, done), worker, err);
    TP_TRY(tp_tensor_blame(tensor, status, err));
    return write_bytes(entry, tp_type_bytes(tensor->type, tiles->first), data, size, err);
}

static int visit_tile(void *context, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const stream_job *job = context;
    size_t at = job->plain.heads.items[tile->item];
    if (job->next_entry[at] == SIZE_MAX)
        return write_tiles(&job->entries[at], tile, tp_tile_values(job->inputs.items[tile->item]), worker,
                           err);

    tp_held_tile held = {job->inputs.items[tile->item], tile->first, tile->count, NULL};
    int status = tp_tensor_borrow(held.tensor, held.first, held.count, &held.data, worker, err);
    TP_TRY(tp_tensor_blame(held.tensor, status, err));
    worker->held = &held;
    for (unsigned depth = worker->depth; status == 0 && at != SIZE_MAX; at = job->next_entry[at]) {
        status = write_tiles(&job->entries[at], tile, tile->count, worker, err);
        worker->depth = depth;
    }
    worker->held = NULL;
    return status;
}

static int run_encoder_task(void *context, uint64_t index, tp_worker *worker, tp_error *err)
{
    stream_job *job = context;
    encoder_task task = job->tasks.items[index];
    const tp_encoder *encoder = tp_encoder_output_of(job->entries[task.head].tensor)->encoder;
    tp_encoded_tile tile;
    TP_TRY(tp_encoder_run(encoder, task.first, &tile, worker, err));
    for (size_t at = task.head; at != SIZE_MAX; at = job->next_entry[at]) {
        tp_byte_runs runs = tp_encoded_runs(&tile, job->entries[at].tensor);
        for (uint64_t i = 0; i < runs.count; i++)
            TP_TRY(write_bytes(&job->entries[at], runs.offset + i * runs.stride, runs.data + i * runs.size,
                               runs.size, err));
    }
    return tp_progress_advance(&job->progress, encoder->input->bytes / encoder->channels * tile.count, err);
}

static int plan_encoder_tasks(stream_job *job, size_t head, tp_error *err)
{
    const tp_encoder *encoder = tp_encoder_output_of(job->entries[head].tensor)->encoder;
    for (uint64_t first = 0; first < encoder->channels; first += encoder->tile_channels)
        TP_TRY(TP_PUSH(job->arena, &job->tasks, err, (encoder_task){head, first}));
    job->progress.total += encoder->input->bytes / encoder->channels * encoder->channels;
    return 0;
}

/* Puts an entry at the head of its chain. */
static int add_to_chain(stream_job *job, size_t entry, tp_error *err)
{
    const tp_tensor *tensor = job->entries[entry].tensor;
    const tp_encoder_output *output = tp_encoder_output_of(tensor);
    const tp_tensor *const *input = tensor->input ? &tensor->input : &job->entries[entry].tensor;
    tp_string address = {output ? (const char *)&output->encoder : (const char *)input, sizeof(void *)};
    chains *all = output ? &job->encoded : &job->plain;
    size_t chain = all->heads.count;
    if (!tp_map_find(&all->index, address, &chain)) {
        TP_TRY(tp_map_put(job->arena, &all->index, address, chain, err));
        TP_TRY(TP_PUSH(job->arena, &all->heads, err, SIZE_MAX));
        if (!output)
            TP_TRY(TP_PUSH(job->arena, &job->inputs, err, *input));
    }
    job->next_entry[entry] = all->heads.items[chain];
    all->heads.items[chain] = entry;
    return 0;
}

/* Quantizing leaves little of a tile, and short writes are slow and keep other threads out of the file. */
static int write_plain_chains(stream_job *job, const tp_context *context, tp_error *err)
{
    size_t count = job->inputs.count, *joined = TP_NEW_ARRAY(job->arena, size_t, count);
    if (!joined)
        return tp_fail_memory(err);
    uint64_t tiles = 0;
    for (size_t i = 0; i < count; i++)
        tiles += job->inputs.items[i]->count / tp_tile_values(job->inputs.items[i]);
    uint64_t most = tiles / FEWEST_TASKS / tp_context_threads(context);
    for (size_t i = 0; i < count; i++) {
        size_t head = job->plain.heads.items[i];
        const tp_tensor *tensor = job->entries[head].tensor;
        uint64_t bytes = tp_type_bytes(tensor->type, tp_tile_values(job->inputs.items[i]));
        bool is_lone_cast = tensor->input && job->next_entry[head] == SIZE_MAX;
        joined[i] = is_lone_cast ? tp_max(tp_min(WRITE_BYTES / tp_max(bytes, 1), most), 1) : 1;
    }
    return tp_tiles_run_joined(context, "writing", job->inputs.items, joined, count, visit_tile, job, err);
}

static int run_job(stream_job *job, size_t count, const tp_context *context, tp_error *err)
{
    job->next_entry = TP_NEW_ARRAY(job->arena, size_t, count);
    if (!job->next_entry)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        TP_TRY(add_to_chain(job, i, err));
    for (size_t i = 0; i < job->encoded.heads.count; i++)
        TP_TRY(plan_encoder_tasks(job, job->encoded.heads.items[i], err));
    if (job->tasks.count)
        TP_TRY(tp_parallel_for(context, job->tasks.count, run_encoder_task, job, err));
    return write_plain_chains(job, context, err);
}

int tp_stream_run(tp_stream *stream, tp_error *err)
{
    const tp_context *context = tp_context_or_default(stream->context);
    size_t count = stream->entries.count;
    stream->entries.count = 0;
    if (count == 0 || context->dry_run)
        return 0;
    tp_arena scratch = {0};
    stream_job job = {&scratch, stream->entries.items, .progress = {context, "quantizing", 0, 0}};
    int status = run_job(&job, count, context, err);
    tp_arena_free(&scratch);
    return status;
}
