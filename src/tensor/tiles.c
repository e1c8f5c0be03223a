#include "tensor/tiles.h"

#include "base/checked.h"

/* A tile and its result fit the second-level cache, and still make system calls rare. */
enum {
    TILE_VALUES = 128 * 1024
};

typedef struct schedule {
    const tp_tensor *const *tensors;
    const size_t *joined; /* may be NULL */
    size_t count;
    uint64_t *first_tile; /* of each tensor; one more gives the total */
    tp_tile_fn visit;
    void *job;
    tp_progress progress;
} schedule;

size_t tp_tile_values(const tp_tensor *tensor)
{
    return tp_round_up(tp_round_up(TILE_VALUES, tp_max(tensor->grain, 1)), TP_BLOCK_MULTIPLE);
}

static size_t values_per_visit(const schedule *s, size_t item)
{
    return tp_tile_values(s->tensors[item]) * (s->joined ? s->joined[item] : 1);
}

static int run_tile(void *job, uint64_t number, tp_worker *worker, tp_error *err)
{
    schedule *s = job;
    size_t item = tp_find_segment(s->first_tile, s->count, number);
    const tp_tensor *tensor = s->tensors[item];
    size_t size = values_per_visit(s, item);
    uint64_t first = (number - s->first_tile[item]) * size;
    tp_tile tile = {item, number, first, tp_min(size, tensor->count - first)};
    TP_TRY(s->visit(s->job, &tile, worker, err));
    return tp_progress_advance(&s->progress, tp_type_bytes(tensor->type, tile.count), err);
}

int tp_tiles_run_joined(const tp_context *context, const char *stage, const tp_tensor *const *tensors,
                        const size_t *joined, size_t count, tp_tile_fn visit, void *job, tp_error *err)
{
    schedule s = {
        tensors, joined, count, tp_calloc(count + 1, sizeof(uint64_t)), visit, job, {context, stage, 0, 0}};
    if (!s.first_tile)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        s.first_tile[i + 1] = s.first_tile[i] + tp_divide_up(tensors[i]->count, values_per_visit(&s, i));
        s.progress.total += tensors[i]->bytes;
    }
    int status = tp_parallel_for(context, s.first_tile[count], run_tile, &s, err);
    tp_free(s.first_tile);
    return status;
}

int tp_tiles_run(const tp_context *context, const char *stage, const tp_tensor *const *tensors, size_t count,
                 tp_tile_fn visit, void *job, tp_error *err)
{
    return tp_tiles_run_joined(context, stage, tensors, NULL, count, visit, job, err);
}
