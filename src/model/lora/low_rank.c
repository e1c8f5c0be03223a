#include "model/lora/low_rank.h"

#include <math.h>
#include <pthread.h>

#include "base/checked.h"
#include "tensor/cast.h"

enum {
    PATCH_ROWS = 4 * TP_LOW_RANK_ROWS, /* a patch stays in the second-level cache */
    LARGEST_PATCH = 1 << 20,
    LINE_VALUES = 16 /* of the cache */
};

typedef struct merged_weight {
    const tp_tensor *weight;
    tp_lora_update update;
    tp_low_rank_cache *cache;
} merged_weight;

/* What one matrix needs whole. */
typedef struct cached_matrix {
    const merged_weight *owner; /* NULL while it holds nothing */
    uint64_t matrix;            /* of a stack */
    tp_arena arena;
    tp_lora_factors factors;
    size_t rank, columns, stride;
    float *right;     /* [rank, stride], times the scale */
    float *gains;     /* DoRA: one for each row or column, else NULL */
    tp_worker memory; /* of `right`, kept from one matrix to the next */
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
    for (size_t i = 0; i < cache->count; i++) {
        tp_arena_free(&cache->slots[i].arena);
        tp_worker_free(&cache->slots[i].memory);
    }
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

static uint64_t rows_of(const merged_weight *m)
{
    return tp_shape_from_end(&m->weight->shape, 1);
}

/* Whether the low-rank kernel takes this weight as it is stored. */
static bool is_native(const tp_tensor *weight)
{
    return weight->type == TP_TYPE_F32 || weight->type == TP_TYPE_F16 || weight->type == TP_TYPE_BF16;
}

/* Where the sums of a patch go. */
typedef struct destination {
    void *values;
    tp_type type;  /* F32, or the weight's own if the low-rank kernel makes them */
    float largest; /* magnitude; only that kernel sets it */
} destination;

static int add_by_kernel(const cached_matrix *cached, patch p, const float *left, destination *to,
                         tp_worker *worker, tp_error *err)
{
    const tp_tensor *weight = cached->owner->weight;
    uint64_t first = p.row * cached->columns + p.column, count = p.rows * p.columns;
    tp_type stored = is_native(weight) ? weight->type : TP_TYPE_F32;
    const void *values = to->values;
    if (stored != to->type)
        TP_TRY(tp_tensor_borrow(weight, first, count, &values, worker, err));
    else if (is_native(weight))
        TP_TRY(tp_tensor_read(weight, first, count, to->values, worker, err));
    else
        TP_TRY(tp_tensor_read_floats(weight, first, count, to->values, worker, err));
    float *turned = tp_worker_scratch(worker, p.rows * cached->rank * sizeof(float));
    if (!turned)
        return tp_fail_memory(err);
    const tp_kernels *kernels = tp_kernels_get();
    kernels->transpose[2](left, cached->rank, turned, p.rows, p.rows, cached->rank);
    to->largest = kernels->add_low_rank(&(tp_low_rank_sum){p.rows, p.columns, cached->rank, turned,
                                                           cached->right + p.column, cached->stride, values,
                                                           to->values, stored, to->type});
    return 0;
}

/* The same sums as F32, for any number of columns. */
static int add_by_product(const cached_matrix *cached, patch p, const float *left, float *dst,
                          tp_worker *worker, tp_error *err)
{
    TP_TRY(tp_tensor_read_floats(cached->owner->weight, p.row * cached->columns + p.column,
                                 p.rows * p.columns, dst, worker, err));
    tp_kernels_get()->multiply(&(tp_product){.rows = p.rows,
                                             .columns = p.columns,
                                             .depth = cached->rank,
                                             .a = {left, cached->rank, false},
                                             .b = {cached->right + p.column, cached->stride, false},
                                             .c = dst,
                                             .c_stride = p.columns});
    return 0;
}

static int add_product(const cached_matrix *cached, patch p, destination *to, tp_worker *worker,
                       tp_error *err)
{
    unsigned depth = worker->depth;
    float *left = tp_worker_scratch(worker, p.rows * cached->rank * sizeof(float));
    if (!left)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_read_floats(cached->factors.left, p.row * cached->rank, p.rows * cached->rank, left,
                                 worker, err));
    if (p.columns % TP_LOW_RANK_COLUMNS == 0)
        TP_TRY(add_by_kernel(cached, p, left, to, worker, err));
    else
        TP_TRY(add_by_product(cached, p, left, to->values, worker, err));
    worker->depth = depth;
    return 0;
}

static int find_dora_gains(cached_matrix *cached, tp_worker *worker, tp_error *err)
{
    const merged_weight *m = cached->owner;
    bool by_column = m->update.is_transposed;
    size_t count = cached->factors.magnitude->count,
           step = tp_max(tp_min(PATCH_ROWS, LARGEST_PATCH / cached->columns), 1);
    double *squares = TP_NEW_ARRAY(&cached->arena, double, count);
    float *gains = TP_NEW_ARRAY(&cached->arena, float, count);
    float *values = tp_worker_scratch(worker, step * cached->columns * sizeof(float));
    if (!squares || !gains || !values)
        return tp_fail_memory(err);
    for (uint64_t first = 0; first < rows_of(m); first += step) {
        patch p = {first, 0, tp_min(step, rows_of(m) - first), cached->columns};
        TP_TRY(add_product(cached, p, &(destination){values, TP_TYPE_F32, 0}, worker, err));
        for (size_t row = 0; row < p.rows; row++)
            for (size_t column = 0; column < p.columns; column++) {
                double value = values[row * p.columns + column];
                squares[by_column ? column : first + row] += value * value;
            }
    }
    TP_TRY(tp_tensor_read_floats(cached->factors.magnitude, 0, count, gains, worker, err));
    for (size_t i = 0; i < count; i++)
        gains[i] = squares[i] > 0 ? (float)(gains[i] / sqrt(squares[i])) : 0;
    cached->gains = gains;
    return 0;
}

/* In steps of a fixed length, which compilers vectorize. The last may go past `count`. */
static void scale_values(float *values, size_t count, float scale)
{
    for (size_t i = 0; i < count; i += LINE_VALUES)
        for (size_t k = 0; k < LINE_VALUES; k++)
            values[i + k] *= scale;
}

static int load(cached_matrix *slot, tp_worker *worker, tp_error *err)
{
    const merged_weight *m = slot->owner;
    tp_arena_free(&slot->arena);
    TP_TRY(tp_lora_update_open(&slot->arena, &m->update, &slot->factors, err));
    size_t rank = slot->rank = tp_lora_update_rank(&m->update);
    size_t columns = slot->columns = tp_tensor_row_length(m->weight);
    slot->stride = tp_round_up(columns, TP_LOW_RANK_COLUMNS) + LINE_VALUES;
    slot->gains = NULL;
    slot->memory.depth = 0;
    slot->right = tp_worker_scratch(&slot->memory, rank * slot->stride * sizeof(float));
    if (!slot->right)
        return tp_fail_memory(err);

    /* One read, since `right` may be a transpose. The rows then move apart, the last first. */
    TP_TRY(tp_tensor_read_floats(slot->factors.right, slot->matrix * rank * columns, rank * columns,
                                 slot->right, worker, err));
    for (size_t row = rank; row-- > 0;) {
        float *values = slot->right + row * slot->stride;
        memmove(values, slot->right + row * columns, columns * sizeof(float));
        memset(values + columns, 0, LINE_VALUES * sizeof(float));
        scale_values(values, columns, m->update.scale);
    }
    return slot->factors.magnitude ? find_dora_gains(slot, worker, err) : 0;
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

static int read_patch(const merged_weight *m, patch p, destination *to, tp_worker *worker, tp_error *err)
{
    cached_matrix *cached;
    TP_TRY(acquire(m, p.row / rows_of(m), &cached, worker, err));
    int status = add_product(cached, p, to, worker, err);
    for (size_t row = 0; status == 0 && cached->gains && row < p.rows; row++)
        for (size_t column = 0; column < p.columns; column++)
            ((float *)to->values)[row * p.columns + column] *=
                cached->gains[m->update.is_transposed ? p.column + column : p.row + row];
    release(m->cache, cached);
    return status;
}

/* The first patch of a range. */
static patch patch_at(const merged_weight *m, uint64_t first, size_t count)
{
    uint64_t columns = tp_tensor_row_length(m->weight);
    patch p = {first / columns, first % columns, 1, tp_min(columns - first % columns, count)};
    if (p.columns == columns)
        p.rows = tp_min(tp_min(count / columns, PATCH_ROWS), rows_of(m) - p.row % rows_of(m));
    return p;
}

static int read_merged(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    for (size_t done = 0; done < count;) {
        patch p = patch_at(tensor->state, first + done, count - done);
        TP_TRY(
            read_patch(tensor->state, p, &(destination){(float *)dst + done, TP_TYPE_F32, 0}, worker, err));
        done += p.rows * p.columns;
    }
    return 0;
}

/* The sums as F32, and then a cast, which also says what is wrong with a sum that does not fit. */
static int read_through_cast(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                             tp_worker *worker, tp_error *err)
{
    tp_arena arena = {0};
    const tp_tensor *sums, *rounded;
    int status = tp_tensor_produce(&arena, tensor, TP_TYPE_F32, &tensor->shape,
                                   (tp_producer){read_merged, tensor->state, 0}, &sums, err);
    if (status == 0)
        status = tp_tensor_cast(&arena, sums, tensor->type, &(tp_cast_options){.require_finite = true},
                                &rounded, err);
    if (status == 0)
        status = tp_tensor_read(rounded, first, count, dst, worker, err);
    tp_arena_free(&arena);
    return status;
}

static int read_rounded(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    const merged_weight *m = tensor->state;
    if (!is_native(tensor) || m->update.magnitude)
        return read_through_cast(tensor, first, count, dst, worker, err);
    for (size_t done = 0; done < count;) {
        patch p = patch_at(m, first + done, count - done);
        destination to = {(char *)dst + tp_type_bytes(tensor->type, done), tensor->type, INFINITY};
        if (p.columns % TP_LOW_RANK_COLUMNS == 0)
            TP_TRY(read_patch(m, p, &to, worker, err));
        if (!(to.largest < tp_type_overflow_threshold(tensor->type)))
            TP_TRY(read_through_cast(tensor, first + done, p.rows * p.columns, to.values, worker, err));
        done += p.rows * p.columns;
    }
    return 0;
}

int tp_tensor_add_low_rank(tp_arena *arena, const tp_tensor *weight, const tp_lora_update *update,
                           bool keeps_type, tp_low_rank_cache *cache, const tp_tensor **tensor, tp_error *err)
{
    merged_weight *m = TP_NEW(arena, merged_weight);
    tp_tensor *made;
    if (!m)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_check_decodable(weight, err));
    TP_TRY(
        tp_tensor_derive(arena, weight, keeps_type ? weight->type : TP_TYPE_F32, &weight->shape, &made, err));
    *m = (merged_weight){weight, *update, cache};
    made->read = keeps_type ? read_rounded : read_merged;
    made->state = m;
    size_t band = tp_tensor_row_length(weight) * PATCH_ROWS / 2;
    if (!made->grain && band <= LARGEST_PATCH)
        made->grain = band;
    *tensor = made;
    return 0;
}
