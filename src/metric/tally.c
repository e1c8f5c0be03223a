#include "metric/tally.h"

#include "base/checked.h"
#include "base/job_lock.h"
#include "metric/error.h"

static void add_sums(tp_tally *tally, const tp_pair_sums *sums)
{
    tp_sum_add(&tally->signal, sums->signal);
    tp_sum_add(&tally->echo, sums->echo);
    tp_sum_add(&tally->product, sums->product);
    tp_sum_add(&tally->noise, sums->noise);
    tally->max_rel = fmax(tally->max_rel, sums->max_rel);
    tally->changed += sums->changed;
    tally->outside += sums->outside;
}

static void note_error(tp_tally *tally, uint64_t index, double error)
{
    if (error > tally->max_abs) {
        tally->max_abs = error;
        tally->worst = index;
    }
}

/* NaN equals NaN here, or a damaged model would differ from its own copy. */
static void add_not_finite(tp_tally *tally, uint64_t index, double a, double b)
{
    tally->nans[0] += isnan(a) != 0;
    tally->nans[1] += isnan(b) != 0;
    tally->infinities[0] += isinf(a) != 0;
    tally->infinities[1] += isinf(b) != 0;
    if (a == b || (isnan(a) && isnan(b)))
        return;
    tally->broken++;
    tally->changed++;
    tally->outside++;
    note_error(tally, index, INFINITY);
}

static double difference(tp_number a, tp_number b)
{
    return (b.high - a.high) + (b.low - a.low);
}

/* What the kernel does, for one pair of any kind. */
static void add_pair(tp_tally *tally, tp_pair_sums *sums, uint64_t index, tp_number a, tp_number b,
                     tp_tolerance tolerance)
{
    if (!isfinite(a.high) || !isfinite(b.high)) {
        add_not_finite(tally, index, a.high, b.high);
        return;
    }
    double error = fabs(difference(a, b)), size = fabs(a.high);
    tally->finite++;
    sums->signal += a.high * a.high;
    sums->echo += b.high * b.high;
    sums->product += a.high * b.high;
    sums->noise += error * error;
    if (size > 0 && error / size > sums->max_rel)
        sums->max_rel = error / size;
    sums->changed += error > 0;
    sums->outside += error > tolerance.absolute + tolerance.relative * size;
    note_error(tally, index, error);
}

/* Returns how many values the kernel took: none if one of them is not finite. */
static size_t add_by_kernel(tp_tally *tally, uint64_t first, const float *a, const float *b, size_t count,
                            tp_tolerance tolerance)
{
    count -= count % TP_STATISTICS_STEP;
    tp_pair_sums sums = tp_kernels_get()->measure_pairs(a, b, count, tolerance);
    if (!isfinite(sums.noise))
        return 0;
    add_sums(tally, &sums);
    tally->finite += count;
    for (size_t i = 0; sums.max_abs > tally->max_abs && i < count; i++)
        if (fabs((double)a[i] - b[i]) == sums.max_abs)
            note_error(tally, first + i, sums.max_abs);
    return count;
}

/* In steps of a fixed length, which compilers vectorize. */
static void subtract(const float *a, const float *b, float *restrict result, size_t count)
{
    size_t i = 0;
    for (; i + TP_STATISTICS_STEP <= count; i += TP_STATISTICS_STEP)
        for (size_t k = 0; k < TP_STATISTICS_STEP; k++)
            result[i + k] = a[i + k] - b[i + k];
    for (; i < count; i++)
        result[i] = a[i] - b[i];
}

void tp_tally_add_floats(tp_tally *tally, uint64_t first, const float *exact, const float *approximate,
                         size_t count, tp_tolerance tolerance)
{
    size_t done = add_by_kernel(tally, first, exact, approximate, count, tolerance);
    tp_pair_sums sums = {0};
    for (size_t i = done; i < count; i++)
        add_pair(tally, &sums, first + i, (tp_number){exact[i], 0}, (tp_number){approximate[i], 0},
                 tolerance);
    if (done < count)
        add_sums(tally, &sums);
    tally->count += count;
    if (!tally->shapes)
        return;
    float errors[TP_TALLY_CHUNK];
    subtract(approximate, exact, errors, count);
    tp_histogram_add(&tally->shapes->values, exact, count);
    tp_histogram_add(&tally->shapes->errors, errors, count);
}

void tp_tally_add_numbers(tp_tally *tally, uint64_t first, const tp_number *exact,
                          const tp_number *approximate, size_t count, tp_tolerance tolerance)
{
    tp_pair_sums sums = {0};
    for (size_t i = 0; i < count; i++)
        add_pair(tally, &sums, first + i, exact[i], approximate[i], tolerance);
    add_sums(tally, &sums);
    tally->count += count;
    if (!tally->shapes)
        return;
    float values[TP_TALLY_CHUNK], errors[TP_TALLY_CHUNK];
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)exact[i].high;
        errors[i] = (float)difference(exact[i], approximate[i]);
    }
    tp_histogram_add(&tally->shapes->values, values, count);
    tp_histogram_add(&tally->shapes->errors, errors, count);
}

void tp_tally_merge(tp_tally *tally, const tp_tally *other)
{
    pthread_mutex_t *lock = tp_job_lock();
    tally->count += other->count;
    tally->finite += other->finite;
    tally->changed += other->changed;
    tally->outside += other->outside;
    tally->broken += other->broken;
    for (size_t side = 0; side < 2; side++) {
        tally->nans[side] += other->nans[side];
        tally->infinities[side] += other->infinities[side];
    }
    tp_sum_merge(&tally->signal, &other->signal);
    tp_sum_merge(&tally->echo, &other->echo);
    tp_sum_merge(&tally->product, &other->product);
    tp_sum_merge(&tally->noise, &other->noise);
    tally->max_rel = fmax(tally->max_rel, other->max_rel);
    if (other->max_abs == tally->max_abs)
        tally->worst = tp_min(tally->worst, other->worst);
    note_error(tally, other->worst, other->max_abs);
    if (tally->shapes && other->shapes) {
        tp_histogram_merge(&tally->shapes->values, &other->shapes->values);
        tp_histogram_merge(&tally->shapes->errors, &other->shapes->errors);
    }
    tp_job_unlock(lock);
}

void tp_tally_observe(tp_tally *tally, const float *exact, const float *approximate, size_t count)
{
    if (!tally)
        return;
    tp_tally_shapes shapes = {0};
    tp_tally part = {.shapes = &shapes};
    for (size_t at = 0; at < count; at += TP_TALLY_CHUNK)
        tp_tally_add_floats(&part, at, exact + at, approximate + at, tp_min(TP_TALLY_CHUNK, count - at),
                            (tp_tolerance){0, 0});
    tp_tally_merge(tally, &part);
}

double tp_tally_snr(const tp_tally *tally)
{
    if (tally->broken)
        return -INFINITY;
    return tp_snr_db((tp_error_sums){tp_sum_value(&tally->signal), tp_sum_value(&tally->noise)});
}

double tp_tally_rmse(const tp_tally *tally)
{
    if (tally->broken || !tally->changed)
        return tally->broken ? INFINITY : 0;
    return sqrt(tp_sum_value(&tally->noise) / (double)tally->finite);
}

double tp_tally_cosine(const tp_tally *tally)
{
    if (tally->broken || !tally->changed)
        return tally->broken ? NAN : 1;
    double lengths = sqrt(tp_sum_value(&tally->signal)) * sqrt(tp_sum_value(&tally->echo));
    double cosine = lengths == 0 ? 0 : tp_sum_value(&tally->product) / lengths;
    return fabs(cosine) > 1 ? copysign(1, cosine) : cosine;
}
