/* Tensors that are merely transposed, reshaped or renamed. A few sampled values suggest a partner, and only a
 * full measurement confirms it. */
#include "compare/job.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "compare/numbers.h"
#include "tensor/layout.h"

enum {
    SAMPLE_RUNS = 2,
    RUN_VALUES = 32,
    SAMPLE_VALUES = SAMPLE_RUNS * RUN_VALUES,
    HIGHEST_PERMUTED_RANK = 5,
    SEARCH_BUDGET = 1 << 24, /* samples compared in the search for new names that are not exact */
    COARSE_LIKENESS_DB = 6,  /* what two-bit quantization leaves */
    FINE_LIKENESS_DB = 40    /* what rounding to 16 bits leaves */
};

typedef struct sample {
    uint64_t count; /* of the whole tensor */
    float values[SAMPLE_VALUES];
} sample;

static bool can_sample(const tp_tensor *tensor)
{
    return tensor->count && !tensor->problem && tp_type_is_decodable(tensor->type);
}

/* The runs avoid the first row and the diagonal, which tend to look alike however a matrix is turned. */
static int take_sample(const tp_tensor *tensor, sample *taken, tp_error *err)
{
    *taken = (sample){.count = tensor->count};
    for (size_t run = 0; run < SAMPLE_RUNS; run++) {
        uint64_t first = tensor->count <= SAMPLE_VALUES ? run * RUN_VALUES
                                                        : (tensor->count - RUN_VALUES) * (2 + 5 * run) / 11;
        if (first < tensor->count)
            TP_TRY(tp_tensor_get_floats(tensor, first, tp_min(RUN_VALUES, tensor->count - first),
                                        taken->values + run * RUN_VALUES, err));
    }
    for (size_t i = 0; i < SAMPLE_VALUES; i++)
        taken->values[i] = isfinite(taken->values[i]) ? taken->values[i] : 0;
    return 0;
}

/* Noise over signal: 0 for the same values, and about 2 for unrelated ones. */
static double distance(const sample *a, const sample *b)
{
    tp_pair_sums sums =
        tp_kernels_get()->measure_pairs(a->values, b->values, SAMPLE_VALUES, (tp_tolerance){0, 0});
    return sums.noise == 0 ? 0 : sums.noise / sums.signal;
}

static const double FARTHEST_CANDIDATE = 0.5;

static bool is_coarse(tp_type type)
{
    return tp_type_block_bytes(type) < 2 * tp_type_block_length(type);
}

/* Whether a change of type explains what is left of the difference. */
static bool is_alike(const tp_difference *result)
{
    double needed =
        is_coarse(result->type_a) || is_coarse(result->type_b) ? COARSE_LIKENESS_DB : FINE_LIKENESS_DB;
    return result->equal || (result->type_a != result->type_b && result->snr_db >= needed);
}

static int add_trial(tp_compare_job *job, tp_pairs *trials, const tp_tensor *a, const tp_tensor *aligned,
                     const tp_tensor *b, tp_relation relation, tp_error *err)
{
    tp_pair *trial;
    TP_TRY(tp_pair_new(job, a, b, &trial, err));
    trial->result.relation = relation;
    TP_TRY(tp_pair_set_sides(job, trial, aligned, err));
    return TP_PUSH(&job->arena, trials, err, trial);
}

/* Whether `order` is a permutation that takes shape `from` to `to`. */
static bool order_fits(const unsigned *order, const tp_shape *from, const tp_shape *to)
{
    unsigned used = 0;
    for (unsigned axis = 0; axis < from->rank; axis++) {
        if (used >> order[axis] & 1 || from->dims[order[axis]] != to->dims[axis])
            return false;
        used |= 1U << order[axis];
    }
    return true;
}

static bool next_order(unsigned *order, unsigned rank)
{
    for (unsigned axis = 0; axis < rank; order[axis++] = 0)
        if (++order[axis] < rank)
            return true;
    return false;
}

/* The arrangement of `a` that is nearest to `b`: itself, a permutation, or NULL if none is near. */
static int find_arrangement(tp_arena *arena, const tp_tensor *a, const tp_tensor *b, const tp_tensor **best,
                            tp_error *err)
{
    sample wanted, seen;
    TP_TRY(take_sample(b, &wanted, err));
    TP_TRY(take_sample(a, &seen, err));
    double nearest = fmin(distance(&seen, &wanted), FARTHEST_CANDIDATE);
    *best = nearest < FARTHEST_CANDIDATE ? a : NULL;
    unsigned order[TP_MAX_RANK] = {0}, rank = a->shape.rank;
    /* A sample that fits both ways, as zeros do, is taken for a transpose only if the shapes say so. */
    bool same_shape = tp_shape_equal(&a->shape, &b->shape);
    while (rank == b->shape.rank && rank <= HIGHEST_PERMUTED_RANK && next_order(order, rank)) {
        const tp_tensor *permuted;
        if (!order_fits(order, &a->shape, &b->shape))
            continue;
        TP_TRY(tp_tensor_permute(arena, a, order, &permuted, err));
        TP_TRY(take_sample(permuted, &seen, err));
        double found = distance(&seen, &wanted);
        if (found < nearest || (found == nearest && *best == a && !same_shape)) {
            nearest = found;
            *best = permuted;
        }
    }
    return 0;
}

static bool has_equal_axes(const tp_shape *shape)
{
    for (unsigned i = 0; i < shape->rank; i++)
        for (unsigned k = 0; k < i; k++)
            if (shape->dims[i] == shape->dims[k] && shape->dims[i] > 1)
                return true;
    return false;
}

static int try_arrangement(tp_compare_job *job, const tp_pair *pair, tp_pairs *trials, tp_error *err)
{
    const tp_tensor *a = pair->result.a, *b = pair->result.b, *aligned;
    bool same_shape = pair->result.relation != TP_RELATION_OTHER_SHAPE;
    if (a->count != b->count || !can_sample(a) || !can_sample(b) ||
        (same_shape && (is_alike(&pair->result) || !has_equal_axes(&a->shape))))
        return 0;
    TP_TRY(find_arrangement(&job->arena, a, b, &aligned, err));
    if (!aligned || (same_shape && aligned == a))
        return 0;
    TP_TRY(add_trial(job, trials, a, aligned, b, aligned == a ? TP_RELATION_RESHAPED : TP_RELATION_TRANSPOSED,
                     err));
    tp_pair *trial = trials->items[trials->count - 1];
    trial->position = pair->position;
    if (same_shape || !job->report)
        return 0;
    trial->tally = TP_NEW(&job->arena, tp_tally);
    if (trial->tally)
        trial->tally->shapes = TP_NEW(&job->arena, tp_tally_shapes);
    return trial->tally && trial->tally->shapes ? 0 : tp_fail_memory(err);
}

int tp_compare_explain_layouts(tp_compare_job *job, tp_error *err)
{
    tp_pairs trials = {0};
    for (size_t i = 0; i < job->pairs.count; i++) {
        TP_TRY(try_arrangement(job, job->pairs.items[i], &trials, err));
        TP_TRY(tp_check_cancelled(job->context, err));
    }
    TP_TRY(tp_pairs_measure(job, &trials, err));
    for (size_t i = 0; i < trials.count; i++) {
        const tp_pair *trial = trials.items[i];
        tp_pair *pair = job->pairs.items[trial->position];
        if (!is_alike(&trial->result))
            continue;
        if (pair->result.relation == TP_RELATION_OTHER_SHAPE)
            *pair = *trial;
        pair->result.relation = trial->result.relation;
        pair->result.equal = false;
    }
    return 0;
}

/* An unpaired tensor of A, as it is or transposed. */
typedef struct offer {
    sample sample;
    size_t index;
    const tp_tensor *aligned;
    size_t untaken; /* in the first offer with a given sample: no offer before this one is still free */
} offer;

typedef struct market {
    TP_VECTOR(offer) offers; /* sorted by their samples, and so by their sizes */
    bool *taken;             /* for each unpaired tensor of A */
    size_t window;           /* how many offers one search may look at */
} market;

static int compare_samples(const sample *a, const sample *b)
{
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    for (size_t i = 0; i < SAMPLE_VALUES; i++)
        if (a->values[i] != b->values[i])
            return a->values[i] < b->values[i] ? -1 : 1;
    return 0;
}

static int compare_offers(const void *x, const void *y)
{
    const offer *a = x, *b = y;
    int order = compare_samples(&a->sample, &b->sample);
    return order ? order : (a->untaken > b->untaken) - (a->untaken < b->untaken);
}

static int make_offers(tp_compare_job *job, market *m, tp_error *err)
{
    for (size_t i = 0; i < job->unpaired[0].count; i++) {
        const tp_tensor *tensor = job->unpaired[0].items[i];
        for (unsigned turn = 0; can_sample(tensor) && turn <= (tensor->shape.rank == 2); turn++) {
            offer made = {.index = i, .aligned = tensor, .untaken = m->offers.count};
            if (turn)
                TP_TRY(tp_tensor_permute(&job->arena, tensor, NULL, &made.aligned, err));
            TP_TRY(take_sample(made.aligned, &made.sample, err));
            TP_TRY(TP_PUSH(&job->arena, &m->offers, err, made));
        }
        TP_TRY(tp_check_cancelled(job->context, err));
    }
    if (m->offers.count)
        qsort(m->offers.items, m->offers.count, sizeof(offer), compare_offers);
    for (size_t i = 0; i < m->offers.count; i++)
        m->offers.items[i].untaken = i;
    return 0;
}

/* Looks around the place where `wanted` would be sorted in: the same sample is right there, and a rounded one
 * is seldom far. */
static const offer *find_offer(market *m, const tp_tensor *tensor, const sample *wanted, bool exact)
{
    offer *offers = m->offers.items;
    size_t low = 0, count = m->offers.count;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_samples(&offers[middle].sample, wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    size_t start = low - tp_min(low, m->window / 2);
    if (exact) {
        while (low < count && offers[low].untaken < count && m->taken[offers[offers[low].untaken].index])
            offers[low].untaken++;
        start = low < count ? offers[low].untaken : count;
    }
    const offer *best = NULL;
    double nearest = FARTHEST_CANDIDATE;
    for (size_t i = start; i < tp_min(count, start + m->window) && nearest > 0; i++) {
        if (exact && compare_samples(&offers[i].sample, wanted) != 0)
            break;
        if (m->taken[offers[i].index] || !tp_shape_equal(&offers[i].aligned->shape, &tensor->shape))
            continue;
        double found = distance(&offers[i].sample, wanted);
        best = found < nearest ? &offers[i] : best;
        nearest = fmin(found, nearest);
    }
    return best;
}

/* Exact matches choose first, so that a near one cannot take their partner. */
static int match_offers(tp_compare_job *job, market *m, tp_pairs *trials, tp_error *err)
{
    const tp_tensor_list *wanting = &job->unpaired[1];
    sample *samples = TP_NEW_ARRAY(&job->arena, sample, wanting->count);
    if (!samples)
        return tp_fail_memory(err);
    for (unsigned round = 0; round < 2; round++)
        for (size_t i = 0; i < wanting->count; i++) {
            const tp_tensor *b = wanting->items[i];
            if (round == 0 && can_sample(b))
                TP_TRY(take_sample(b, &samples[i], err));
            const offer *found = samples[i].count ? find_offer(m, b, &samples[i], round == 0) : NULL;
            if (!found)
                continue;
            const tp_tensor *a = job->unpaired[0].items[found->index];
            m->taken[found->index] = true;
            samples[i].count = 0;
            TP_TRY(add_trial(job, trials, a, found->aligned, b,
                             found->aligned == a ? TP_RELATION_SAME_SHAPE : TP_RELATION_TRANSPOSED, err));
        }
    return 0;
}

int tp_compare_explain_names(tp_compare_job *job, tp_error *err)
{
    if (job->unpaired[0].count == 0 || job->unpaired[1].count == 0)
        return 0;
    market m = {.taken = TP_NEW_ARRAY(&job->arena, bool, job->unpaired[0].count),
                .window = SEARCH_BUDGET / job->unpaired[1].count};
    tp_pairs trials = {0};
    TP_TRY(m.taken ? make_offers(job, &m, err) : tp_fail_memory(err));
    TP_TRY(match_offers(job, &m, &trials, err));
    TP_TRY(tp_pairs_measure(job, &trials, err));
    for (size_t i = 0; i < trials.count; i++)
        if (is_alike(&trials.items[i]->result))
            TP_TRY(TP_PUSH(&job->arena, &job->renamed, err, trials.items[i]));
    return 0;
}
