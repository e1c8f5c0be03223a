/* Only + - * / and sqrt are used here, as they round the same on every machine. */
#include "quantize/feedback/factor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/pages.h"

enum {
    ROW_GAP = 16,     /* keeps the rows from sharing cache sets */
    SMALL_ARRAYS = 16 /* of a word for each column, at most */
};

static const char not_finite[] = "is not finite";

/* A run of columns that is rounded before those of a lower key. */
typedef struct ranked {
    float key;
    uint32_t first;
} ranked;

uint64_t tp_factor_bytes(uint64_t size)
{
    return size * (size + ROW_GAP + TP_FACTOR_PROBES + SMALL_ARRAYS) * sizeof(float);
}

int tp_factor_new(tp_arena *arena, size_t size, tp_grouping grouping, tp_factor *factor, tp_error *err)
{
    *factor = (tp_factor){
        .feedback = {tp_arena_pages(arena, size * (size + ROW_GAP) * sizeof(float)), size, size + ROW_GAP},
        .grouping = grouping,
        .columns = TP_NEW_ARRAY(arena, uint32_t, size),
        .costs = TP_NEW_ARRAY(arena, float, (4 + TP_FACTOR_PROBES) * size)};
    if (!factor->feedback.data || !factor->columns || !factor->costs)
        return tp_fail_memory(err);
    factor->weights = factor->costs + size;
    factor->column_weights = factor->weights + size;
    factor->damping = factor->column_weights + size;
    factor->probes = factor->damping + size;
    return 0;
}

static float *row_of(const tp_factor *factor, size_t row)
{
    return factor->feedback.data + row * factor->feedback.stride;
}

static int by_falling_key(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key > b->key ? -1 : 1;
    return a->first < b->first ? -1 : 1;
}

/* Ranks `count` runs of `length` columns, from column `first` on, by their energy. */
static void rank_runs(const float *energies, size_t first, size_t length, size_t count, ranked *runs)
{
    for (size_t i = 0; i < count; i++) {
        runs[i] = (ranked){0, (uint32_t)(first + i * length)};
        for (size_t k = 0; k < length; k++)
            runs[i].key += energies[runs[i].first + k];
    }
    qsort(runs, count, sizeof *runs, by_falling_key);
}

/* Columns with large inputs go first, while most others are still there to make up for them. */
static void choose_order(tp_factor *factor, const float *energies, ranked *groups)
{
    const size_t length = factor->grouping.group_length, step = factor->grouping.vector_length;
    uint32_t *next = factor->columns;
    rank_runs(energies, 0, length, factor->feedback.size / length, groups);
    for (size_t g = 0; g < factor->feedback.size / length; g++) {
        ranked vectors[TP_MAX_ROUNDED_GROUP];
        rank_runs(energies, groups[g].first, step, length / step, vectors);
        for (size_t i = 0; i < length; i++)
            *next++ = vectors[i / step].first + (uint32_t)(i % step);
    }
}

/* The median energy of the inputs that were ever used, or 0. */
static float median_energy(const float *energies, size_t size, ranked *runs)
{
    rank_runs(energies, 0, 1, size, runs);
    while (size > 1 && runs[size - 1].key == 0)
        size--;
    return runs[size / 2].key;
}

/* Damping stands for the inputs that the calibration did not see: it keeps errors out of the directions that
 * only look unused. The fewer tokens there were for each input, the more such directions there are. */
static float damping_of(float energy, float median, size_t size, float tokens)
{
    float scarcity = (float)size / tokens;
    return (0.01F + 0.1F * scarcity) * energy + (0.08F + 0.15F * scarcity) * median;
}

/* Puts rows and columns in the reverse of the order of rounding, and scales them. */
static void reorder(const tp_factor *factor, float scale, float *spare, bool *moved)
{
    const size_t size = factor->feedback.size;
    const uint32_t *last = factor->columns + size - 1;
    for (size_t start = 0; start < size; start++) {
        if (moved[start])
            continue;
        memcpy(spare, row_of(factor, start), size * sizeof *spare);
        for (size_t row = start; !moved[row]; row = *(last - row)) {
            const float *src = *(last - row) == start ? spare : row_of(factor, *(last - row));
            float *dst = row_of(factor, row);
            for (size_t c = row; c < size; c++)
                dst[c] = src[*(last - c)] * scale;
            moved[row] = true;
        }
    }
}

static float scattered_sign(uint64_t n)
{
    return n * n * 0x9E3779B97F4A7C15 >> 63 ? -1 : 1;
}

/* Reads `count` values backwards from `last`. */
static void unfold_row(const float *restrict last, size_t count, float per_pivot, float sign,
                       float *restrict shares, float *restrict probe)
{
    /* Compilers use vectors at -O2 only for a loop that leaves no remainder. */
    const size_t whole = count / TP_FACTOR_STEP * TP_FACTOR_STEP;
    for (size_t i = 0; i < whole; i++) {
        shares[i] = *(last - i) * per_pivot;
        probe[i] += sign * *(last - i);
    }
    for (size_t i = whole; i < count; i++) {
        shares[i] = *(last - i) * per_pivot;
        probe[i] += sign * *(last - i);
    }
}

/* Turns the Cholesky factor R of the reversed matrix into F and D. As the damped covariance is the sum of the
 * outer products of R's rows, sums of far-apart rows with scattered signs serve as probes. */
static void unfold(tp_factor *factor)
{
    const size_t size = factor->feedback.size;
    for (size_t p = 0; p < size; p++) {
        const float *last = row_of(factor, size - 1 - p) + size - 1;
        float pivot = *(last - p), per_pivot = 1 / pivot, sign = scattered_sign(p);
        float *shares = row_of(factor, p), *probe = factor->probes + p % TP_FACTOR_PROBES * size;
        factor->costs[p] = pivot * pivot;
        probe[p] += sign * pivot;
        unfold_row(last, p, per_pivot, sign, shares, probe);
    }
}

static void weigh_vectors(tp_factor *factor)
{
    const size_t step = factor->grouping.vector_length;
    for (size_t p = 0; p < factor->feedback.size; p++) {
        factor->weights[p] = factor->costs[p];
        for (size_t later = p + 1; later % step; later++)
            factor->weights[p] += factor->costs[later] * row_of(factor, later)[p] * row_of(factor, later)[p];
        factor->column_weights[factor->columns[p]] = factor->weights[p];
    }
}

/* The unit is the largest element of the damped matrix. */
static void choose_damping(tp_factor *factor, const float *energies, float median, float tokens)
{
    for (size_t p = 0; p < factor->feedback.size; p++) {
        float energy = energies[factor->columns[p]];
        factor->damping[p] = damping_of(energy, median, factor->feedback.size, tokens);
        factor->unit = fmax(factor->unit, energy + factor->damping[p]);
    }
}

static void damp(const tp_factor *factor, const float *energies, float per_unit)
{
    const size_t last = factor->feedback.size - 1;
    for (size_t p = 0; p <= last; p++) {
        row_of(factor, last - p)[last - p] = (energies[factor->columns[p]] + factor->damping[p]) * per_unit;
        factor->damping[p] *= per_unit;
    }
}

static const char *find_flaw(const tp_factor *factor, const float *energies, float tokens,
                             const tp_kernels *kernels)
{
    const size_t size = factor->feedback.size;
    for (size_t row = 0; row < size; row++)
        if (!isfinite(kernels->max_magnitude(row_of(factor, row), size)) || !isfinite(tokens))
            return not_finite;
    return tokens >= 1 && kernels->max_magnitude(energies, size) > 0 ? NULL : "is empty";
}

int tp_factor_compute(tp_arena *arena, tp_factor *factor, float tokens, const tp_kernels *kernels,
                      const tp_context *context, tp_error *err)
{
    const size_t size = factor->feedback.size;
    float *energies = TP_NEW_ARRAY(arena, float, size), *spare = TP_NEW_ARRAY(arena, float, size);
    ranked *runs = TP_NEW_ARRAY(arena, ranked, size);
    bool *moved = TP_NEW_ARRAY(arena, bool, size), positive_definite;
    if (!energies || !spare || !runs || !moved)
        return tp_fail_memory(err);
    for (size_t i = 0; i < size; i++)
        energies[i] = row_of(factor, i)[i];
    if ((factor->flaw = find_flaw(factor, energies, tokens, kernels)))
        return 0;
    choose_order(factor, energies, runs);
    choose_damping(factor, energies, median_energy(energies, size, runs), tokens);
    if (!isfinite(factor->unit)) {
        factor->flaw = not_finite;
        return 0;
    }
    const float per_unit = (float)(1 / factor->unit);
    reorder(factor, per_unit, spare, moved);
    damp(factor, energies, per_unit);
    TP_TRY(tp_cholesky(kernels, context, factor->feedback, &positive_definite, err));
    if (!positive_definite) {
        factor->flaw = "is singular";
        return 0;
    }
    unfold(factor);
    weigh_vectors(factor);
    return 0;
}
