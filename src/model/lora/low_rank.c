#include "model/lora/low_rank.h"

#include <math.h>
#include <pthread.h>

#include "base/checked.h"
#include "kernel/kernels.h"

enum {
    TILE_ROWS = 48, /* with fewer, packing `right` for the product costs as much as using it */
    LARGEST_TILE = 1 << 20,
    ROW_PADDING = 16 /* a stride that is a power of two is slow */
};

typedef struct merged_weight {
    const tp_tensor *weight;
    tp_low_rank update;
    uint64_t rows, columns, rank;
    tp_low_rank_cache *cache;
} merged_weight;

/* What one matrix needs whole. */
typedef struct cached_matrix {
    const merged_weight *owner; /* NULL while it holds nothing */
    uint64_t matrix;            /* of a stack */
    float *right;               /* [rank, columns + ROW_PADDING], times the scale */
    float *factors;             /* DoRA: one for each row or column, else NULL */
    unsigned users;
    uint64_t last_use;
} cached_matrix;

struct tp_low_rank_cache {
    pthread_mutex_t lock;
    uint64_t clock;
    size_t count;
    cached_matrix slots[]; /* one more than there are threads, so one is always free */
};

static void free_cache(void *object)
{
    tp_low_rank_cache *cache = object;
    for (size_t i = 0; i < cache->count; i++)
        tp_free(cache->slots[i].right);
}

int tp_low_rank_cache_new(tp_arena *arena, const tp_context *context, tp_low_rank_cache **cache,
                          tp_error *err)
{
    size_t count = tp_context_threads(context) + 1;
    *cache = tp_arena_alloc(arena, 1, sizeof **cache + count * sizeof(cached_matrix));
    if (!*cache)
        return tp_fail_memory(err);
    (*cache)->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    (*cache)->count = count;
    return tp_arena_defer(arena, free_cache, *cache, err);
}

/* Whole rows, or a part of one. `row` counts through the whole stack. */
typedef struct patch {
    uint64_t row, column;
    size_t rows, columns;
} patch;

static int add_product(const cached_matrix *cached, patch p, float *dst, tp_worker *worker, tp_error *err)
{
    const merged_weight *m = cached->owner;
    unsigned depth = worker->depth;
    float *left = tp_worker_scratch(worker, p.rows * m->rank * sizeof(float));
    if (!left)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_read_floats(m->weight, p.row * m->columns + p.column, p.rows * p.columns, dst, worker,
                                 err));
    TP_TRY(tp_tensor_read_floats(m->update.left, p.row * m->rank, p.rows * m->rank, left, worker, err));
    tp_kernels_get()->multiply(&(tp_product){.rows = p.rows,
                                             .columns = p.columns,
                                             .depth = m->rank,
                                             .a = {left, m->rank, false},
                                             .b = {cached->right + p.column, m->columns + ROW_PADDING, false},
                                             .c = dst,
                                             .c_stride = p.columns});
    worker->depth = depth;
    return 0;
}

static int find_dora_factors(const cached_matrix *cached, tp_worker *worker, tp_error *err)
{
    const merged_weight *m = cached->owner;
    bool by_column = m->update.normalizes_columns;
    size_t count = m->update.magnitude->count, step = tp_max(tp_min(TILE_ROWS, LARGEST_TILE / m->columns), 1);
    double *squares = tp_worker_scratch(worker, count * sizeof(double));
    float *values = tp_worker_scratch(worker, step * m->columns * sizeof(float));
    if (!squares || !values)
        return tp_fail_memory(err);
    memset(squares, 0, count * sizeof(double));
    for (uint64_t first = 0; first < m->rows; first += step) {
        patch p = {first, 0, tp_min(step, m->rows - first), m->columns};
        TP_TRY(add_product(cached, p, values, worker, err));
        for (size_t row = 0; row < p.rows; row++)
            for (size_t column = 0; column < p.columns; column++) {
                double value = values[row * p.columns + column];
                squares[by_column ? column : first + row] += value * value;
            }
    }
    TP_TRY(tp_tensor_read_floats(m->update.magnitude, 0, count, cached->factors, worker, err));
    for (size_t i = 0; i < count; i++)
        cached->factors[i] = squares[i] > 0 ? (float)(cached->factors[i] / sqrt(squares[i])) : 0;
    return 0;
}

static int load(cached_matrix *slot, tp_worker *worker, tp_error *err)
{
    const merged_weight *m = slot->owner;
    size_t stride = m->columns + ROW_PADDING, norms = m->update.magnitude ? m->update.magnitude->count : 0;
    tp_free(slot->right);
    slot->right = tp_malloc((m->rank * stride + norms) * sizeof(float));
    if (!slot->right)
        return tp_fail_memory(err);
    slot->factors = norms ? slot->right + m->rank * stride : NULL;

    /* One read, since `right` may be a transpose. The rows then move apart, the last first. */
    size_t count = m->rank * m->columns;
    TP_TRY(tp_tensor_read_floats(m->update.right, slot->matrix * count, count, slot->right, worker, err));
    for (size_t i = 0; i < count; i++)
        slot->right[i] *= m->update.scale;
    for (size_t row = m->rank; row-- > 1;)
        memmove(slot->right + row * stride, slot->right + row * m->columns, m->columns * sizeof(float));
    return norms ? find_dora_factors(slot, worker, err) : 0;
}

static int acquire(const merged_weight *m, uint64_t matrix, cached_matrix **found, tp_worker *worker,
                   tp_error *err)
{
    tp_low_rank_cache *cache = m->cache;
    cached_matrix *oldest = NULL;
    int status = 0;
    *found = NULL;
    pthread_mutex_lock(&cache->lock);
    for (cached_matrix *slot = cache->slots; slot < cache->slots + cache->count; slot++) {
        if (slot->owner == m && slot->matrix == matrix)
            *found = slot;
        if (!slot->users && (!oldest || slot->last_use < oldest->last_use))
            oldest = slot;
    }
    if (!*found) {
        *found = oldest;
        oldest->owner = m;
        oldest->matrix = matrix;
        status = load(oldest, worker, err);
    }
    if (status < 0)
        (*found)->owner = NULL;
    else
        (*found)->users++;
    (*found)->last_use = ++cache->clock;
    pthread_mutex_unlock(&cache->lock);
    return status;
}

static void release(tp_low_rank_cache *cache, cached_matrix *slot)
{
    pthread_mutex_lock(&cache->lock);
    slot->users--;
    pthread_mutex_unlock(&cache->lock);
}

static int read_patch(const merged_weight *m, patch p, float *dst, tp_worker *worker, tp_error *err)
{
    cached_matrix *cached;
    TP_TRY(acquire(m, p.row / m->rows, &cached, worker, err));
    int status = add_product(cached, p, dst, worker, err);
    for (size_t row = 0; status == 0 && cached->factors && row < p.rows; row++)
        for (size_t column = 0; column < p.columns; column++)
            dst[row * p.columns + column] *=
                cached->factors[m->update.normalizes_columns ? p.column + column : p.row + row];
    release(m->cache, cached);
    return status;
}

static int read_merged(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const merged_weight *m = tensor->state;
    for (size_t done = 0; done < count;) {
        patch p = {(first + done) / m->columns, (first + done) % m->columns, 1, 0};
        p.columns = tp_min(m->columns - p.column, count - done);
        if (p.columns == m->columns)
            p.rows = tp_min((count - done) / m->columns, m->rows - p.row % m->rows);
        TP_TRY(read_patch(m, p, (float *)dst + done, worker, err));
        done += p.rows * p.columns;
    }
    return 0;
}

int tp_tensor_add_low_rank(tp_arena *arena, const tp_tensor *weight, const tp_low_rank *update,
                           tp_low_rank_cache *cache, const tp_tensor **tensor, tp_error *err)
{
    merged_weight *m = TP_NEW(arena, merged_weight);
    tp_tensor *made;
    if (!m)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_check_decodable(weight, err));
    TP_TRY(tp_tensor_derive(arena, weight, TP_TYPE_F32, &weight->shape, &made, err));
    *m = (merged_weight){weight,
                         *update,
                         weight->shape.dims[weight->shape.rank - 2],
                         tp_tensor_row_length(weight),
                         tp_low_rank_rank(update),
                         cache};
    made->read = read_merged;
    made->state = m;
    if (!made->grain && m->columns * TILE_ROWS <= LARGEST_TILE)
        made->grain = m->columns * TILE_ROWS;
    *tensor = made;
    return 0;
}
