#include "quantize/gguf/rate_distortion.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "metric/error.h"
#include "quantize/gguf/preset.h"
#include "tensor/cast.h"

/* Half a million values pin a tensor's error to about a percent, which is far less than types differ. */
enum {
    SPANS = 64,
    SPAN_VALUES = 8192,
    LONGEST_SPAN = 65536,
    SIZED_ROWS = 4, /* of each span */
};

typedef struct trial_job {
    const tp_weight *weights;
    const tp_tensor **floats; /* each weight's values, checked for NaN */
    const tp_feedback *feedback;
    tp_trial *trials;
    tp_progress progress;
} trial_job;

/* Runs of whole rows, spread over a tensor. */
typedef struct sample {
    uint64_t row_length;
    uint64_t rows;
    uint64_t span_rows;
    uint64_t spans;
} sample;

typedef struct span_buffers {
    float *exact;
    float *importance;
    float *decoded;
    void *encoded;
    float *costs; /* what is left of the importance under error feedback */
    bool has_costs;
} span_buffers;

typedef struct trial_sums {
    tp_error_sums weighted[TP_MAX_OPTIONS];
    tp_error_sums plain[TP_MAX_OPTIONS];
    double importance;
    double values;
    double row_sizes[SPANS * SIZED_ROWS]; /* mean squares */
    size_t row_count;
} trial_sums;

void tp_trial_list_types(const tp_weight *weight, tp_trial *trial)
{
    static const tp_type long_blocks[] = {TP_TYPE_IQ1_S, TP_TYPE_IQ1_M,  TP_TYPE_IQ2_XXS, TP_TYPE_IQ2_XS,
                                          TP_TYPE_IQ2_S, TP_TYPE_Q2_K,   TP_TYPE_IQ3_XXS, TP_TYPE_Q3_K,
                                          TP_TYPE_IQ3_S, TP_TYPE_IQ4_XS, TP_TYPE_Q4_K,    TP_TYPE_Q5_K,
                                          TP_TYPE_Q6_K,  TP_TYPE_Q8_0,   TP_TYPE_F16,     TP_TYPE_NONE};
    _Static_assert(TP_COUNT_OF(long_blocks) <= TP_MAX_OPTIONS,
                   "they fit a trial, with the tensor's own type");
    static const tp_type short_blocks[] = {TP_TYPE_MXFP4, TP_TYPE_IQ4_NL, TP_TYPE_Q4_0,
                                           TP_TYPE_Q4_1,  TP_TYPE_Q5_0,   TP_TYPE_Q5_1,
                                           TP_TYPE_Q8_0,  TP_TYPE_F16,    TP_TYPE_NONE};
    const tp_tensor *tensor = weight->tensor;
    /* The embedding's importance, if it has any, is that of the output matrix and not of its look-ups. */
    bool is_guided = weight->importance && weight->role != TP_ROLE_EMBEDDING;
    uint64_t row_length = tp_tensor_row_length(tensor);
    *trial = (tp_trial){0};
    for (const tp_type *type = row_length % TP_BLOCK_MULTIPLE ? short_blocks : long_blocks; *type; type++)
        if (row_length % tp_type_block_length(*type) == 0 &&
            (is_guided || !tp_type_needs_importance(*type)) &&
            tp_type_bytes(*type, tensor->count) < tensor->bytes)
            trial->types[trial->count++] = *type;
    trial->types[trial->count++] = tensor->type;
}

static sample sample_of(const tp_tensor *tensor)
{
    sample s = {.row_length = tp_tensor_row_length(tensor)};
    s.rows = tensor->count / s.row_length;
    s.span_rows = tp_divide_up(SPAN_VALUES, s.row_length);
    s.spans = tp_min(SPANS, tp_divide_up(s.rows, s.span_rows));
    return s;
}

/* Each span has its own stretch of rows, and starts at a scattered place in it: a fixed stride could meet
 * the same row of every attention head. */
static void find_span(const sample *s, uint64_t span, uint64_t *first, size_t *count)
{
    uint64_t start = span * s->rows / s->spans, length = (span + 1) * s->rows / s->spans - start;
    uint64_t rows = tp_min(length, s->span_rows);
    *first = (start + (span * 0x9E3779B97F4A7C15 >> 32) % (length - rows + 1)) * s->row_length;
    *count = tp_min(rows * s->row_length, LONGEST_SPAN);
}

static int read_importance(const tp_weight *weight, uint64_t first, size_t count, float *dst,
                           tp_worker *worker, tp_error *err)
{
    uint64_t row_length = tp_tensor_row_length(weight->tensor);
    uint64_t expert_values = weight->tensor->count / (weight->importance->count / row_length);
    for (size_t done = 0; done < count; done += row_length) {
        size_t length = tp_min(row_length, count - done);
        if (done && (first + done) % expert_values)
            memcpy(dst + done, dst + done - row_length, length * sizeof *dst);
        else
            TP_TRY(tp_tensor_read_floats(weight->importance, (first + done) / expert_values * row_length,
                                         length, dst + done, worker, err));
    }
    return 0;
}

/* Feedback leaves of a column's error only the part that later columns cannot make up for. So rounding with
 * those parts as the importance shows what feedback would lose, from one factor for all types. */
static int read_costs(const trial_job *job, const tp_covariance *covariance, uint64_t expert,
                      span_buffers *span, tp_worker *worker, tp_error *err)
{
    const tp_factor *factor;
    tp_factor_key key = {covariance, expert, {TP_MAX_ROUNDED_GROUP, 1}};
    TP_TRY(tp_factor_acquire(job->feedback->factors, key, &factor, worker, err));
    span->has_costs = !factor->flaw;
    for (size_t i = 0; span->has_costs && i < LONGEST_SPAN; i++)
        span->costs[i] = (float)(factor->column_weights[i % covariance->length] * factor->unit);
    tp_factor_release(job->feedback->factors, factor);
    return 0;
}

static void try_span(const tp_weight *weight, const tp_trial *trial, const span_buffers *span, size_t count,
                     trial_sums *sums)
{
    const tp_kernels *kernels = tp_kernels_get();
    for (unsigned i = 0; i < trial->count; i++) {
        bool is_own_type = i + 1 == trial->count;
        bool has_feedback = span->has_costs && tp_takes_feedback(weight, trial->types[i]);
        const float *importance = has_feedback ? span->costs : span->importance;
        if (!is_own_type) {
            kernels->encode[trial->types[i]](span->exact, importance, span->encoded, count);
            kernels->decode[trial->types[i]](span->encoded, span->decoded, count);
        }
        const float *decoded = is_own_type ? span->exact : span->decoded;
        kernels->squared_error(span->exact, decoded, importance, count, &sums->weighted[i]);
        kernels->squared_error(span->exact, decoded, NULL, count, &sums->plain[i]);
    }
    for (size_t i = 0; i < count; i++)
        sums->importance += span->importance ? span->importance[i] : 1;
    sums->values += (double)count;
}

static void size_rows(const float *values, size_t count, uint64_t row_length, trial_sums *sums)
{
    size_t length = tp_min(row_length, count);
    for (size_t row = 0; row < tp_min(SIZED_ROWS, count / length); row++) {
        const float *first = values + row * length;
        sums->row_sizes[sums->row_count++] = tp_error_of(first, first, length).signal / (double)length;
    }
}

static int by_size(const void *left, const void *right)
{
    const double *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static double share(double noise, double whole)
{
    if (!isfinite(noise))
        return INFINITY;
    return whole > 0 ? noise / whole : 0;
}

static void conclude(trial_sums *sums, uint64_t row_length, tp_trial *trial)
{
    double squares = sums->plain[0].signal, mean_importance = sums->importance / sums->values;
    for (unsigned i = 0; i < trial->count; i++) {
        trial->plain_error[i] = share(sums->plain[i].noise, squares);
        /* Importance that is all zero says only that the text missed this matrix. */
        trial->weighted_error[i] = mean_importance > 0
                                       ? share(sums->weighted[i].noise, squares * mean_importance)
                                       : trial->plain_error[i];
    }
    trial->energy = squares / sums->values * mean_importance * (double)row_length;
    qsort(sums->row_sizes, sums->row_count, sizeof *sums->row_sizes, by_size);
    trial->median_row = share(sums->row_sizes[sums->row_count / 2], squares / sums->values);
}

static int run_trial(void *context, uint64_t index, tp_worker *worker, tp_error *err)
{
    trial_job *job = context;
    const tp_weight *weight = &job->weights[index];
    if (job->trials[index].count == 0)
        return 0;
    size_t room = LONGEST_SPAN;
    float *scratch = tp_worker_scratch(worker, 5 * room * sizeof(float));
    if (!scratch)
        return tp_fail_memory(err);
    span_buffers span = {scratch,
                         weight->importance ? scratch + room : NULL,
                         scratch + 2 * room,
                         scratch + 3 * room,
                         scratch + 4 * room,
                         false};
    sample s = sample_of(weight->tensor);
    trial_sums sums = {0};
    const tp_covariance *covariance = s.row_length % TP_MAX_ROUNDED_GROUP ? NULL : weight->covariance;
    for (uint64_t i = 0, expert = UINT64_MAX; i < s.spans; i++) {
        uint64_t first;
        size_t count;
        find_span(&s, i, &first, &count);
        int status = tp_tensor_read(job->floats[index], first, count, span.exact, worker, err);
        TP_TRY(tp_tensor_blame(weight->tensor, status, err));
        if (weight->importance)
            TP_TRY(read_importance(weight, first, count, span.importance, worker, err));
        if (covariance && expert != first / (weight->tensor->count / covariance->experts)) {
            expert = first / (weight->tensor->count / covariance->experts);
            TP_TRY(read_costs(job, covariance, expert, &span, worker, err));
        }
        size_rows(span.exact, count, s.row_length, &sums);
        try_span(weight, &job->trials[index], &span, count, &sums);
    }
    conclude(&sums, s.row_length, &job->trials[index]);
    return tp_progress_advance(&job->progress, weight->tensor->bytes, err);
}

int tp_trials_run(tp_arena *arena, const tp_network *network, const tp_feedback *feedback, tp_trial *trials,
                  const tp_context *context, tp_error *err)
{
    trial_job job = {network->weights,
                     TP_NEW_ARRAY(arena, const tp_tensor *, network->count),
                     feedback,
                     trials,
                     {context, "measuring", 0, 0}};
    if (!job.floats)
        return tp_fail_memory(err);
    for (size_t i = 0; i < network->count; i++) {
        const tp_tensor *tensor = network->weights[i].tensor;
        if (trials[i].count == 0)
            continue;
        TP_TRY(tp_tensor_cast(arena, tensor, TP_TYPE_F32, &(tp_cast_options){.require_finite = true},
                              &job.floats[i], err));
        job.progress.total += tensor->bytes;
    }
    return tp_parallel_for(context, network->count, run_trial, &job, err);
}
