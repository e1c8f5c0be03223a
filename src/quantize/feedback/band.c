/* The scales are fixed before any feedback. That leaves the columns free to be rounded in any order, and not
 * only group by group. */
#include "quantize/feedback/band.h"

#include <math.h>

#include "base/checked.h"
#include "quantize/feedback/rows.h"

enum {
    WIDTH = TP_STRIP_WIDTH
};

/* Of the mean importance, for the inputs that the calibration passed over. */
#define LEAST_IMPORTANCE 0.05

static size_t group_count(const tp_band *band)
{
    return band->length / band->group;
}

/* A lane owns a row. */
static void fit_rows(const tp_band *band, const float *weights, float *strip)
{
    const tp_kernels *kernels = tp_kernels_get();
    const size_t groups = group_count(band);
    for (size_t row = 0; row < band->rows; row += WIDTH)
        for (size_t g = 0; g < groups; g++) {
            const size_t lanes = tp_min(WIDTH, band->rows - row), column = g * band->group;
            tp_strip_scales scales;
            kernels->transpose[2](band->values + row * band->length + column, band->length, strip, WIDTH,
                                  lanes, band->group);
            kernels->groups->fit(&band->code, strip, band->group, weights ? weights + column : NULL, &scales);
            for (size_t lane = 0; lane < lanes; lane++) {
                band->steps[(row + lane) * groups + g] = scales.steps[lane];
                band->offsets[(row + lane) * groups + g] = scales.offsets[lane];
            }
        }
}

/* A lane owns a block. */
static void fit_squares(const tp_band *band, float *strip)
{
    const tp_kernels *kernels = tp_kernels_get();
    const size_t groups = group_count(band);
    for (size_t g = 0; g < groups; g += WIDTH) {
        const size_t lanes = tp_min(WIDTH, groups - g);
        tp_strip_scales scales;
        for (size_t row = 0; row < band->rows; row++)
            kernels->transpose[2](band->values + row * band->length + g * band->group, band->group,
                                  strip + row * band->group * WIDTH, WIDTH, lanes, band->group);
        kernels->groups->fit(&band->code, strip, band->rows * band->group, NULL, &scales);
        for (size_t row = 0; row < band->rows; row++) {
            memcpy(band->steps + row * groups + g, scales.steps, lanes * sizeof(float));
            memcpy(band->offsets + row * groups + g, scales.offsets, lanes * sizeof(float));
        }
    }
}

static int fit(const tp_band *band, const float *weights, tp_worker *worker, tp_error *err)
{
    const size_t size = (band->is_square ? band->rows : 1) * band->group * WIDTH * sizeof(float);
    float *strip = tp_worker_scratch(worker, size);
    if (!strip)
        return tp_fail_memory(err);
    memset(strip, 0, size);
    if (band->is_square)
        fit_squares(band, strip);
    else
        fit_rows(band, weights, strip);
    return 0;
}

static size_t own_column(const tp_band *band, size_t column)
{
    return band->statistics && band->statistics->columns ? band->statistics->columns[column] : column;
}

static int fit_by_importance(const tp_band *band, tp_worker *worker, tp_error *err)
{
    const size_t length = band->length;
    float *weights = tp_worker_scratch(worker, 2 * length * sizeof *weights);
    if (!weights)
        return tp_fail_memory(err);
    float *importance = weights + length;
    TP_TRY(tp_tensor_read_floats(band->statistics->importance, band->statistics->expert * length, length,
                                 importance, worker, err));
    double least = 0, most = tp_kernels_get()->max_magnitude(importance, length);
    for (size_t i = 0; i < length; i++)
        least += importance[i];
    least *= LEAST_IMPORTANCE / (double)length;
    for (size_t i = 0; i < length; i++)
        weights[own_column(band, i)] = most > 0 ? (float)((importance[i] + least) / (most + least)) : 1;
    return fit(band, weights, worker, err);
}

typedef struct aiming {
    tp_feedback_rows rows;
    const tp_band *band;
} aiming;

static void begin_group(const tp_feedback_rows *rows, void *state, size_t row, size_t column)
{
    const tp_band *band = ((const aiming *)rows)->band;
    tp_group_aims *group = state;
    group->code = band->code;
    group->length = band->group;
    for (size_t lane = 0; lane < WIDTH; lane++) {
        size_t at = tp_min(row + lane, band->rows - 1) * group_count(band) + column / band->group;
        group->scales.steps[lane] = band->steps[at];
        group->scales.offsets[lane] = band->offsets[at];
    }
}

static void store_aims(const void *state, uint8_t *dst)
{
    const tp_group_aims *group = state;
    tp_kernels_get()->transpose[2](group->aims, WIDTH, dst, group->length, group->length, WIDTH);
}

/* Gives what to round in place of the values. A row that overflowed keeps its own. */
static int aim(const tp_band *band, const tp_factor *factor, const float **aims, tp_worker *worker,
               tp_error *err)
{
    const tp_kernels *kernels = tp_kernels_get();
    const size_t group_bytes = band->group * sizeof(float), row_bytes = band->length * sizeof(float);
    const tp_rounder rounder = {WIDTH,
                                1,
                                1,
                                sizeof(tp_group_aims) + WIDTH * group_bytes,
                                .round_group = kernels->groups->aim,
                                .store_block = store_aims};
    aiming a = {{kernels, &rounder, band->group, group_bytes, factor, band->rows, band->values,
                 tp_worker_scratch(worker, band->rows * row_bytes), .begin_block = begin_group},
                band};
    a.rows.outputs = tp_worker_scratch(worker, band->rows * sizeof *a.rows.outputs);
    TP_TRY(a.rows.blocks && a.rows.outputs ? tp_round_rows(&a.rows, worker, err) : tp_fail_memory(err));
    for (size_t row = 0; row < band->rows; row++)
        if (isfinite(a.rows.outputs[row].noise))
            tp_meter_add_sums(&band->report->output, a.rows.outputs[row]);
        else
            memcpy(a.rows.blocks + row * row_bytes, band->values + row * band->length, row_bytes);
    *aims = (const void *)a.rows.blocks;
    return 0;
}

static int fit_and_aim(const tp_band *band, const tp_factor *theirs, const float **aims, tp_worker *worker,
                       tp_error *err)
{
    if (theirs->flaw) {
        band->report->flaw = theirs->flaw;
        return band->statistics ? fit_by_importance(band, worker, err) : fit(band, NULL, worker, err);
    }
    tp_factor factor = *theirs;
    factor.columns = tp_worker_scratch(worker, band->length * sizeof *factor.columns);
    factor.column_weights = tp_worker_scratch(worker, band->length * sizeof *factor.column_weights);
    if (!factor.columns || !factor.column_weights)
        return tp_fail_memory(err);
    for (size_t p = 0; p < band->length; p++) {
        factor.columns[p] = (uint32_t)own_column(band, theirs->columns[p]);
        factor.column_weights[factor.columns[p]] = factor.weights[p];
    }
    TP_TRY(fit(band, factor.column_weights, worker, err));
    return aim(band, &factor, aims, worker, err);
}

static int prepare(const tp_band *band, const float **aims, tp_worker *worker, tp_error *err)
{
    const tp_input_statistics *statistics = band->statistics;
    *aims = band->values;
    if (band->factor)
        return fit_and_aim(band, band->factor, aims, worker, err);
    if (!statistics || !statistics->importance)
        return fit(band, NULL, worker, err);
    if (!statistics->covariance)
        return fit_by_importance(band, worker, err);
    const tp_factor_key key = {statistics->covariance, statistics->expert, {1, 1}};
    const tp_factor *factor;
    TP_TRY(tp_factor_acquire(band->factors, key, &factor, worker, err));
    int status = fit_and_aim(band, factor, aims, worker, err);
    tp_factor_release(band->factors, factor);
    return status;
}

int tp_band_round(tp_band *band, tp_worker *worker, tp_error *err)
{
    const size_t length = band->length, groups = group_count(band);
    const float *aims;
    float *decoded = tp_worker_scratch(worker, (length + 2 * band->rows * groups) * sizeof *decoded);
    band->codes = tp_worker_scratch(worker, band->rows * length);
    if (!decoded || !band->codes)
        return tp_fail_memory(err);
    band->steps = decoded + length;
    band->offsets = band->steps + band->rows * groups;
    TP_TRY(prepare(band, &aims, worker, err));
    for (size_t row = 0; row < band->rows; row++) {
        const float *exact = band->values + row * length;
        tp_kernels_get()->groups->round(&band->code, aims + row * length, length, band->group,
                                        band->steps + row * groups, band->offsets + row * groups,
                                        band->codes + row * length, decoded);
        tp_error_sums sums = tp_error_of(exact, decoded, length);
        if (!isfinite(sums.noise))
            return tp_fail_input(err, isfinite(tp_kernels_get()->max_magnitude(exact, length))
                                          ? "holds values that are too large to quantize"
                                          : "holds NaN or infinity");
        tp_meter_add_sums(band->meter, sums);
        tp_tally_observe(band->meter->tally, exact, decoded, length);
    }
    return 0;
}
