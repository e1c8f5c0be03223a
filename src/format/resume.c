/* Whether a file that is already there is the one that this job would write. A record can vouch for a shard.
 * Failing that, as outputs are deterministic, we make all of its bytes again and compare. */
#include "format/parts.h"

#include "base/path.h"
#include "format/shard_record.h"
#include "tensor/tiles.h"

typedef struct comparison {
    const tp_planned_file *file;
    const tp_source *found;
    bool *differs; /* for each tensor */
} comparison;

int tp_resume_refuse(const tp_context *context, const char *path, const char *evidence, tp_error *err)
{
    return tp_fail_input(
        err,
        "%s: cannot %s, as this is from another job, with another model or other options (%s); "
        "run the first command again, or remove its shards, or choose another name",
        path, context->resume ? "resume" : "add a part", evidence);
}

static int compare_tile(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const comparison *c = job;
    const tp_stream_entry *entry = &c->file->entries[tile->item];
    const tp_tensor *tensor = entry->tensor;
    size_t size = tp_type_bytes(tensor->type, tile->count);
    const void *expected;
    int status = tp_tensor_borrow(tensor, tile->first, tile->count, &expected, worker, err);
    TP_TRY(tp_tensor_blame(tensor, status, err));
    void *found = tp_worker_scratch(worker, size);
    if (!found)
        return tp_fail_memory(err);
    TP_TRY(
        tp_source_read(c->found, entry->offset + tp_type_bytes(tensor->type, tile->first), found, size, err));
    if (memcmp(expected, found, size) == 0)
        return 0;
    __atomic_store_n(&c->differs[tile->item], true, __ATOMIC_RELAXED);
    return tp_fail_input(err, "a difference"); /* which stops the other threads */
}

/* Leaves `*differing` NULL if all agree. */
static int compare_tensors(tp_arena *arena, const tp_context *context, comparison *c,
                           const tp_tensor **differing, tp_error *err)
{
    size_t count = c->file->entry_count;
    const tp_tensor **tensors = TP_NEW_ARRAY(arena, const tp_tensor *, count);
    c->differs = TP_NEW_ARRAY(arena, bool, count);
    if (!tensors || !c->differs)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        tensors[i] = c->file->entries[i].tensor;
    int status = tp_tiles_run(context, "comparing", tensors, count, compare_tile, c, err);
    for (size_t i = 0; i < count && !*differing; i++)
        *differing = c->differs[i] ? tensors[i] : NULL;
    return *differing ? 0 : status;
}

static int compare_head(tp_arena *arena, const tp_source *found, tp_string head, bool *agrees, tp_error *err)
{
    size_t size = found->size < head.size ? found->size : head.size;
    char *bytes = tp_arena_alloc(arena, size, 1);
    TP_TRY(bytes ? tp_source_read(found, 0, bytes, size, err) : tp_fail_memory(err));
    *agrees = size == 0 || memcmp(bytes, head.data, size) == 0;
    return 0;
}

static int compare_file(tp_arena *arena, const tp_context *context, tp_planned_file *file, tp_error *err)
{
    comparison c = {.file = file};
    bool agrees;
    TP_TRY(tp_source_open(arena, file->path, &c.found, err));
    TP_TRY(compare_head(arena, c.found, file->head, &agrees, err));
    if (!agrees || c.found->size > file->size)
        return file->is_shard ? tp_resume_refuse(context, file->path,
                                                 agrees ? "it is longer" : "its header differs", err)
                              : 0;
    if (c.found->size < file->size)
        return 0; /* a copy that was cut off is not finished */

    if (file->is_shard)
        tp_info(context, "%s has no record of this job, so all of it is compared", file->path);
    const tp_tensor *differing = NULL;
    TP_TRY(compare_tensors(arena, context, &c, &differing, err));
    file->is_done = file->was_compared = !differing;
    if (!differing || !file->is_shard)
        return 0;
    const char *evidence = tp_arena_printf(arena, "the values of tensor '%s' differ", differing->name);
    return evidence ? tp_resume_refuse(context, file->path, evidence, err) : tp_fail_memory(err);
}

static int examine(tp_arena *arena, const tp_context *context, tp_planned_file *file, uint64_t job,
                   tp_error *err)
{
    if (file->is_shard && job) {
        tp_shard_record record;
        const char *path = tp_shard_record_path(arena, file->path);
        TP_TRY(path ? tp_shard_record_read(arena, path, &record, err) : tp_fail_memory(err));
        file->is_done =
            record.is_current && record.job == job && strcmp(record.shard, tp_path_name(file->path)) == 0;
    }
    return file->is_done ? 0 : compare_file(arena, context, file, err);
}

int tp_resume_examine(const tp_context *context, tp_planned_file *file, uint64_t job, tp_error *err)
{
    if (file->is_done || !tp_path_exists(file->path))
        return 0;
    tp_arena arena = {0};
    int status = examine(&arena, context, file, job, err);
    tp_arena_free(&arena);
    return status;
}
