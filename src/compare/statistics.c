#include "tensorpress/statistics.h"

#include <math.h>
#include <pthread.h>

#include "base/checked.h"
#include "compare/numbers.h"
#include "kernel/kernels.h"
#include "tensor/model.h"
#include "tensor/tiles.h"

/* Sums are of the distance from `pivot`, one of the tensor's own values. Far from zero, the variance would
 * otherwise be lost in the difference of two large numbers. */
typedef struct totals {
    double pivot;
    tp_sum sum;
    tp_sum squares;
    tp_statistics *result;
} totals;

typedef struct survey {
    const tp_tensor **tensors;
    totals *totals;
    size_t count;
    pthread_mutex_t lock;
} survey;

static void add_sums(totals *to, const tp_value_sums *sums)
{
    tp_sum_add(&to->sum, sums->sum);
    tp_sum_add(&to->squares, sums->squares);
    to->result->min = fmin(to->result->min, sums->min);
    to->result->max = fmax(to->result->max, sums->max);
    to->result->zeros += sums->zeros;
}

static void add_slowly(totals *to, tp_type type, const void *stored, size_t count, tp_number *numbers)
{
    tp_value_sums sums = {.min = NAN, .max = NAN};
    tp_numbers_decode(type, stored, numbers, count);
    for (size_t i = 0; i < count; i++) {
        double value = numbers[i].high, offset = value - to->pivot;
        to->result->nans += isnan(value) != 0;
        to->result->infinities += isinf(value) != 0;
        if (!isfinite(value))
            continue;
        sums.sum += offset;
        sums.squares += offset * offset;
        sums.min = value > sums.min ? sums.min : value;
        sums.max = value < sums.max ? sums.max : value;
        sums.zeros += value == 0;
    }
    add_sums(to, &sums);
}

static void add_chunk(totals *to, tp_type type, const void *stored, size_t count, void *scratch)
{
    tp_value_sums sums = {.squares = NAN};
    if (tp_type_fits_float(type) && count % TP_STATISTICS_STEP == 0) {
        tp_kernels_get()->decode[type](stored, scratch, count);
        sums = tp_kernels_get()->measure_values(scratch, count, to->pivot);
    }
    if (isfinite(sums.squares))
        add_sums(to, &sums);
    else
        add_slowly(to, type, stored, count, scratch);
}

static int visit_tile(void *state, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    survey *job = state;
    const tp_tensor *tensor = job->tensors[tile->item];
    totals *whole = &job->totals[tile->item];
    const void *stored;
    TP_TRY(tp_tensor_blame(tensor, tp_tensor_borrow(tensor, tile->first, tile->count, &stored, worker, err),
                           err));
    void *scratch = tp_worker_scratch(worker, TP_TALLY_CHUNK * sizeof(tp_number));
    if (!scratch)
        return tp_fail_memory(err);
    tp_statistics seen = {.min = NAN, .max = NAN};
    totals part = {.pivot = whole->pivot, .result = &seen};
    for (size_t at = 0; at < tile->count; at += TP_TALLY_CHUNK)
        add_chunk(&part, tensor->type, (const char *)stored + tp_type_bytes(tensor->type, at),
                  tp_min(TP_TALLY_CHUNK, tile->count - at), scratch);

    pthread_mutex_lock(&job->lock);
    tp_sum_merge(&whole->sum, &part.sum);
    tp_sum_merge(&whole->squares, &part.squares);
    add_sums(whole, &(tp_value_sums){.min = seen.min, .max = seen.max, .zeros = seen.zeros});
    whole->result->nans += seen.nans;
    whole->result->infinities += seen.infinities;
    pthread_mutex_unlock(&job->lock);
    return 0;
}

static int choose_pivot(void *state, uint64_t index, tp_worker *worker, tp_error *err)
{
    const survey *job = state;
    tp_number first[TP_BLOCK_MULTIPLE];
    size_t count = tp_min(job->tensors[index]->count, TP_BLOCK_MULTIPLE);
    TP_TRY(tp_numbers_read(job->tensors[index], 0, count, first, worker, err));
    while (count-- > 0)
        if (isfinite(first[count].high))
            job->totals[index].pivot = first[count].high;
    return 0;
}

static void conclude(const totals *whole, uint64_t count)
{
    tp_statistics *result = whole->result;
    double finite = (double)(count - result->nans - result->infinities);
    double offset = tp_sum_value(&whole->sum) / finite;
    double variance = tp_sum_value(&whole->squares) / finite - offset * offset;
    result->mean = whole->pivot + offset;
    result->deviation = variance < 0 ? 0 : sqrt(variance);
    result->min += 0.0; /* which of -0 and 0 was kept depends on the order */
    result->max += 0.0;
}

static int run_survey(survey *job, const tp_model *model, const tp_context *context,
                      tp_statistics *statistics, tp_error *err)
{
    for (size_t i = 0; i < model->tensors.count; i++) {
        const tp_tensor *tensor = model->tensors.items[i];
        bool measured = !tensor->problem && tp_type_is_decodable(tensor->type);
        statistics[i] =
            (tp_statistics){.measured = measured, .min = NAN, .max = NAN, .mean = NAN, .deviation = NAN};
        if (!measured || tensor->count == 0)
            continue;
        job->tensors[job->count] = tensor;
        job->totals[job->count++].result = &statistics[i];
    }
    TP_TRY(tp_parallel_for(context, job->count, choose_pivot, job, err));
    TP_TRY(tp_tiles_run(context, "measuring", job->tensors, job->count, visit_tile, job, err));
    for (size_t i = 0; i < job->count; i++)
        conclude(&job->totals[i], job->tensors[i]->count);
    return 0;
}

int tp_model_statistics(const tp_model *model, const tp_context *context, tp_statistics *statistics,
                        tp_error *err)
{
    tp_arena arena = {0};
    survey job = {.tensors = TP_NEW_ARRAY(&arena, const tp_tensor *, model->tensors.count),
                  .totals = TP_NEW_ARRAY(&arena, totals, model->tensors.count),
                  .lock = PTHREAD_MUTEX_INITIALIZER};
    int status =
        job.tensors && job.totals ? run_survey(&job, model, context, statistics, err) : tp_fail_memory(err);
    tp_arena_free(&arena);
    return status;
}
