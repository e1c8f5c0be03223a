/* Whether a file that is already there is the one that this job would write. Outputs are deterministic, so
 * nothing needs to be recorded: we make some of the bytes again, and compare. */
#include "format/parts.h"

#include "base/checked.h"
#include "base/path.h"
#include "tensor/tiles.h"

enum {
    SAMPLE_VALUES = 2048,
    SAMPLES_PER_TENSOR = 4,
    TENSORS_OF_OTHERS = 4, /* sampled in a shard that another part answers for */
};

typedef struct piece {
    const tp_stream_entry *entry;
    uint64_t first;
    size_t count;
    bool differs;
} piece;

typedef struct comparison {
    const tp_context *context;
    const tp_source *found;
    TP_VECTOR(piece) pieces;
} comparison;

int tp_resume_refuse(const char *path, const char *evidence, tp_error *err)
{
    return tp_fail_input(
        err,
        "%s: cannot resume, as this is from another job, with another model or other options "
        "(%s); run the first command again, or leave out --resume to replace it",
        path, evidence);
}

static int compare_piece(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    const comparison *c = job;
    piece *p = &c->pieces.items[index];
    const tp_tensor *tensor = p->entry->tensor;
    size_t size = tp_type_bytes(tensor->type, p->count);
    const void *expected;
    TP_TRY(
        tp_tensor_blame(tensor, tp_tensor_borrow(tensor, p->first, p->count, &expected, worker, err), err));
    void *found = tp_worker_scratch(worker, size);
    if (!found)
        return tp_fail_memory(err);
    TP_TRY(
        tp_source_read(c->found, p->entry->offset + tp_type_bytes(tensor->type, p->first), found, size, err));
    p->differs = memcmp(expected, found, size) != 0;
    return p->differs ? tp_fail_input(err, "a difference") : tp_check_cancelled(c->context, err);
}

static int add_all_values(tp_arena *arena, comparison *c, const tp_stream_entry *entry, tp_error *err)
{
    uint64_t count = entry->tensor->count, step = tp_tile_values(entry->tensor);
    for (uint64_t first = 0; first < count; first += step)
        TP_TRY(TP_PUSH(arena, &c->pieces, err, (piece){entry, first, tp_min(step, count - first), false}));
    return 0;
}

/* The first and the last values are among them. */
static int add_samples(tp_arena *arena, comparison *c, const tp_stream_entry *entry, tp_error *err)
{
    uint64_t count = entry->tensor->count;
    if (count <= SAMPLES_PER_TENSOR * SAMPLE_VALUES)
        return add_all_values(arena, c, entry, err);
    uint64_t last = tp_divide_up(count - SAMPLE_VALUES, TP_BLOCK_MULTIPLE);
    for (uint64_t i = 0; i < SAMPLES_PER_TENSOR; i++) {
        uint64_t first = last * i / (SAMPLES_PER_TENSOR - 1) * TP_BLOCK_MULTIPLE;
        TP_TRY(TP_PUSH(arena, &c->pieces, err,
                       (piece){entry, first, tp_min(SAMPLE_VALUES, count - first), false}));
    }
    return 0;
}

/* Leaves `*differing` NULL if all agree. */
static int compare_tensors(comparison *c, const tp_tensor **differing, tp_error *err)
{
    int status = tp_parallel_for(c->context, c->pieces.count, compare_piece, c, err);
    for (size_t i = 0; i < c->pieces.count && !*differing; i++)
        if (c->pieces.items[i].differs)
            *differing = c->pieces.items[i].entry->tensor;
    return *differing ? 0 : status;
}

static int compare_head(tp_arena *arena, const tp_source *found, tp_string head, bool *agrees, tp_error *err)
{
    size_t size = tp_min(found->size, head.size);
    char *bytes = tp_arena_alloc(arena, size, 1);
    TP_TRY(bytes ? tp_source_read(found, 0, bytes, size, err) : tp_fail_memory(err));
    *agrees = size == 0 || memcmp(bytes, head.data, size) == 0;
    return 0;
}

static int examine(tp_arena *arena, comparison *c, tp_planned_file *file, size_t stride, bool in_full,
                   tp_error *err)
{
    bool agrees;
    TP_TRY(tp_source_open(arena, file->path, &c->found, err));
    TP_TRY(compare_head(arena, c->found, file->head, &agrees, err));
    if (!agrees || c->found->size > file->size)
        return file->is_shard
                   ? tp_resume_refuse(file->path, agrees ? "it is longer" : "its header differs", err)
                   : 0;
    if (c->found->size < file->size)
        return 0; /* a copy that was cut off is not finished */

    const tp_tensor *differing = NULL;
    for (size_t i = 0; i < file->entry_count; i += stride)
        TP_TRY((in_full ? add_all_values : add_samples)(arena, c, &file->entries[i], err));
    TP_TRY(compare_tensors(c, &differing, err));
    file->is_done = !differing;
    if (!differing || !file->is_shard)
        return 0;
    const char *evidence = tp_arena_printf(arena, "the values of tensor '%s' differ", differing->name);
    return evidence ? tp_resume_refuse(file->path, evidence, err) : tp_fail_memory(err);
}

int tp_resume_examine(const tp_context *context, tp_planned_file *file, bool is_ours, double inputs_changed,
                      tp_error *err)
{
    if (!tp_path_exists(file->path) || !(is_ours || file->is_shard))
        return 0;
    bool is_stale = is_ours && file->is_shard && tp_path_modified(file->path) < inputs_changed;
    if (is_stale)
        tp_info(context, "%s is older than the model, so all of it is checked", file->path);
    size_t stride = is_ours ? 1 : 1 + file->entry_count / TENSORS_OF_OTHERS;
    tp_arena arena = {0};
    int status =
        examine(&arena, &(comparison){.context = context}, file, stride, is_stale || !file->is_shard, err);
    tp_arena_free(&arena);
    return status;
}
