/* The embedding kernels. Each means what the subgraph that it replaces meant, errors included. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "fingerprint.h"
#include "kernel.h"

enum {
    NO_ID = -1,
    ROWS_AHEAD = 32
};

typedef struct table {
    const float *values; /* [rows, width] */
    int64_t rows, width;
} table;

static table table_input(kp_call *call, int index)
{
    const TF_Tensor *tensor = kp_input(call, index, "the table", 2);
    if (tensor && TF_TensorType(tensor) != TF_FLOAT)
        kp_fail(call, TF_INVALID_ARGUMENT, "the table must be float32");
    return kp_failed(call) ? (table){0}
                           : (table){TF_TensorData(tensor), TF_Dim(tensor, 0), TF_Dim(tensor, 1)};
}

static bool is_inside(kp_call *call, const char *what, int64_t value, int64_t limit)
{
    if (value >= 0 && value < limit)
        return true;
    kp_fail(call, TF_INVALID_ARGUMENT, "%s %" PRId64 " is not in [0, %" PRId64 ")", what, value, limit);
    return false;
}

static int64_t bucket_of(const kp_call *call, const void *keys, int64_t index)
{
    kp_string key = kp_string_at(keys, index);
    return key.size ? (int64_t)(kp_fingerprint(key.data, key.size) % (uint64_t)call->attributes->num_buckets)
                    : NO_ID;
}

/* keys [B] -> indices [B, 2], ids [B], is_empty [B], shape [2] */
void kp_sparse_embedding(kp_call *call)
{
    const TF_Tensor *feature = kp_input(call, 0, "the feature", 1);
    if (!feature)
        return;
    const void *keys = TF_TensorData(feature);
    int64_t batch = TF_Dim(feature, 0);
    int64_t *indices = kp_output(call, 0, TF_INT64, (const int64_t[]){batch, 2}, 2);
    int64_t *ids = kp_output(call, 1, TF_INT64, &batch, 1);
    bool *is_empty = kp_output(call, 2, TF_BOOL, &batch, 1);
    int64_t *shape = kp_output(call, 3, TF_INT64, (const int64_t[]){2}, 1);
    if (kp_failed(call))
        return;
    for (int64_t row = 0; row < batch; row++) {
        int64_t id = bucket_of(call, keys, row);
        indices[2 * row] = row;
        indices[2 * row + 1] = 0;
        is_empty[row] = id == NO_ID;
        ids[row] = id == NO_ID ? 0 : id;
    }
    shape[0] = batch;
    shape[1] = 1;
}

/* Hashing all `count` keys first lets the reads of their rows, which mostly miss the cache, overlap. */
static bool copy_hashed_rows(kp_call *call, const void *keys, int64_t first, int64_t count, table t,
                             float *out)
{
    int64_t ids[ROWS_AHEAD];
    size_t row_bytes = (size_t)t.width * sizeof *out;
    for (int64_t i = 0; i < count; i++) {
        if ((ids[i] = bucket_of(call, keys, first + i)) == NO_ID)
            continue;
        if (!is_inside(call, "the id", ids[i], t.rows))
            return false;
        __builtin_prefetch(t.values + ids[i] * t.width);
    }
    for (int64_t i = 0; i < count; i++)
        if (ids[i] == NO_ID)
            memset(out + (first + i) * t.width, 0, row_bytes);
        else
            memcpy(out + (first + i) * t.width, t.values + ids[i] * t.width, row_bytes);
    return true;
}

/* keys [B], table [V, D] -> [B, D]. A row has one id at most, so the combiner does not matter. */
void kp_hashed_embedding(kp_call *call)
{
    const TF_Tensor *feature = kp_input(call, 0, "the feature", 1);
    table t = table_input(call, 1);
    int64_t batch = feature ? TF_Dim(feature, 0) : 0;
    float *out = kp_output(call, 0, TF_FLOAT, (const int64_t[]){batch, t.width}, 2);
    if (kp_failed(call) || t.width == 0)
        return;
    const void *keys = TF_TensorData(feature);
    for (int64_t first = 0; first < batch; first += ROWS_AHEAD)
        if (!copy_hashed_rows(call, keys, first, batch - first < ROWS_AHEAD ? batch - first : ROWS_AHEAD, t,
                              out))
            return;
}

/* The ids of a sparse tensor, in any order. */
typedef struct bags {
    const int64_t *ids;     /* [count] */
    const int64_t *indices; /* [count, rank] */
    int64_t count, rank, batch;
} bags;

static bags bags_input(kp_call *call)
{
    const TF_Tensor *ids = kp_input(call, 1, "lookup", 1), *shape = kp_input(call, 2, "dense_shape", 1);
    const TF_Tensor *indices = kp_input(call, 3, "indices", 2);
    if (kp_failed(call))
        return (bags){0};
    int64_t count = TF_Dim(ids, 0), rank = TF_Dim(shape, 0);
    if (rank == 0 || TF_Dim(indices, 0) != count || TF_Dim(indices, 1) != rank) {
        kp_fail(call, TF_INVALID_ARGUMENT, "indices must have a row for each id, and a column for each axis");
        return (bags){0};
    }
    return (bags){TF_TensorData(ids), TF_TensorData(indices), count, rank,
                  *(const int64_t *)TF_TensorData(shape)};
}

/* Sorts the ids that are not negative by row, keeping their order. Row r then has those from ends[r] to
 * ends[r + 1]. `ends` is [batch + 2] zeros. */
static bool sort_by_row(kp_call *call, bags b, table t, int64_t *ends, int64_t *sorted)
{
    for (int64_t i = 0; i < b.count; i++) {
        if (b.ids[i] < 0)
            continue;
        if (!is_inside(call, "the row", b.indices[i * b.rank], b.batch) ||
            !is_inside(call, "the id", b.ids[i], t.rows))
            return false;
        __builtin_prefetch(t.values + b.ids[i] * t.width);
        ends[b.indices[i * b.rank] + 2]++;
    }
    for (int64_t row = 2; row < b.batch + 2; row++)
        ends[row] += ends[row - 1];
    for (int64_t i = 0; i < b.count; i++)
        if (b.ids[i] >= 0)
            sorted[ends[b.indices[i * b.rank] + 1]++] = b.ids[i];
    return true;
}

static void add_vector(float *restrict sum, const float *restrict vector, int64_t width)
{
    for (int64_t j = 0; j < width; j++)
        sum[j] += vector[j];
}

/* The first vector is copied, since adding it to +0 would lose a -0. */
static void add_up(table t, const int64_t *ids, int64_t count, float *sum)
{
    memcpy(sum, t.values + ids[0] * t.width, (size_t)t.width * sizeof *sum);
    for (int64_t i = 1; i < count; i++)
        add_vector(sum, t.values + ids[i] * t.width, t.width);
}

/* Rounds as SparseSegmentMean does: it adds 2 to 9 vectors and then groups of 8, and it divides only if there
 * is such a group. `group` is room for one vector. */
static void combine(table t, const int64_t *ids, int64_t count, bool is_mean, float *group, float *out)
{
    int64_t head = count < 2 ? count : (count - 2) % 8 + 2;
    add_up(t, ids, head, out);
    for (int64_t at = head; at < count; at += 8) {
        add_up(t, ids + at, 8, group);
        add_vector(out, group, t.width);
    }
    float inverse = 1 / (float)count;
    for (int64_t j = 0; is_mean && count > 1 && j < t.width; j++)
        out[j] = count == head ? out[j] * inverse : out[j] / (float)count;
}

/* table [V, D], ids [N], dense_shape [R], indices [N, R] -> [dense_shape[0], D] */
void kp_bag_embedding(kp_call *call)
{
    table t = table_input(call, 0);
    bags b = bags_input(call);
    float *out = kp_output(call, 0, TF_FLOAT, (const int64_t[]){b.batch, t.width}, 2);
    if (kp_failed(call) || b.batch == 0 || t.width == 0)
        return;
    int64_t *ends = calloc((size_t)(b.batch + 2 + b.count), sizeof *ends);
    float *group = malloc((size_t)t.width * sizeof *group);
    if (!ends || !group) {
        kp_fail(call, TF_RESOURCE_EXHAUSTED, "out of memory");
    } else if (sort_by_row(call, b, t, ends, ends + b.batch + 2)) {
        memset(out, 0, (size_t)(b.batch * t.width) * sizeof *out);
        for (int64_t row = 0; row < b.batch; row++)
            if (ends[row + 1] > ends[row])
                combine(t, ends + b.batch + 2 + ends[row], ends[row + 1] - ends[row],
                        call->attributes->combiner == KP_MEAN, group, out + row * t.width);
    }
    free(ends);
    free(group);
}
