/* Streaming pairs of tensors into their tallies. */
#include "compare/job.h"

#include <math.h>

#include "base/checked.h"
#include "compare/numbers.h"
#include "kernel/kernels.h"
#include "tensor/tiles.h"

/* The type in the file, from before any scale was applied. */
static tp_type stored_type(const tp_model *stored, const tp_tensor *tensor)
{
    const tp_tensor *original = tp_model_find(stored, tensor->name);
    if (original && original->count == tensor->count)
        return original->type;
    while (tensor->input)
        tensor = tensor->input;
    return tensor->type;
}

int tp_pair_new(tp_compare_job *job, const tp_tensor *a, const tp_tensor *b, tp_pair **pair, tp_error *err)
{
    *pair = TP_NEW(&job->arena, tp_pair);
    if (!*pair)
        return tp_fail_memory(err);
    (*pair)->result = (tp_difference){.a = a,
                                      .b = b,
                                      .type_a = stored_type(job->stored[0], a),
                                      .type_b = stored_type(job->stored[1], b),
                                      .max_abs = NAN,
                                      .max_rel = NAN,
                                      .rmse = NAN,
                                      .snr_db = NAN,
                                      .cosine = NAN};
    return 0;
}

static tp_type part_type(tp_type type)
{
    if (type == TP_TYPE_C32 || type == TP_TYPE_C64)
        return type == TP_TYPE_C32 ? TP_TYPE_F16 : TP_TYPE_F32;
    return type == TP_TYPE_C128 ? TP_TYPE_F64 : TP_TYPE_NONE;
}

/* Complex numbers as their real and imaginary parts in turn. Only whole numbers may be read. */
static int split_complex(tp_arena *arena, const tp_tensor **tensor, tp_error *err)
{
    return tp_tensor_produce(arena, *tensor, part_type((*tensor)->type),
                             &(tp_shape){1, {2 * (*tensor)->count}},
                             (tp_producer){tp_tensor_read_halved, .state = *tensor}, tensor, err);
}

/* Text is compared as it is stored, and so only within one format. What cannot be compared is not equal. */
static void set_text_sides(const tp_compare_job *job, tp_pair *pair, const tp_tensor *a, const tp_tensor *b)
{
    const tp_tensor *these = tp_tensor_stored_text(a), *those = tp_tensor_stored_text(b);
    pair->result.relation = TP_RELATION_NOT_NUMBERS;
    pair->result.equal = a->type == b->type && a->count == 0;
    bool is_comparable = these && those && job->stored[0]->format == job->stored[1]->format;
    if (is_comparable && these->count == those->count) {
        pair->sides[0] = these;
        pair->sides[1] = those;
    } else if (is_comparable || a->type != b->type) {
        pair->result.changed = a->count;
    }
}

int tp_pair_set_sides(tp_compare_job *job, tp_pair *pair, const tp_tensor *a, tp_error *err)
{
    const tp_tensor *b = pair->result.b;
    if (a->type == TP_TYPE_STRING || b->type == TP_TYPE_STRING) {
        set_text_sides(job, pair, a, b);
        return 0;
    }
    if (a->problem || b->problem)
        return tp_tensor_check_decodable(a->problem ? a : b, err);
    if (part_type(a->type) && part_type(b->type)) {
        TP_TRY(split_complex(&job->arena, &a, err));
        TP_TRY(split_complex(&job->arena, &b, err));
    }
    if (!tp_type_is_decodable(a->type) || !tp_type_is_decodable(b->type)) {
        pair->result.relation = TP_RELATION_ENCODED;
        if (a->type != b->type)
            return 0;
    }
    pair->sides[0] = a;
    pair->sides[1] = b;
    return 0;
}

typedef struct pass {
    const tp_pair **pairs;
    tp_tolerance tolerance;
} pass;

/* Every value of a block that differs counts as changed. */
static void tally_bytes(tp_tally *tally, tp_type type, const char *a, const char *b, size_t count)
{
    size_t length = tp_type_block_length(type), size = tp_type_block_bytes(type);
    for (size_t block = 0; block < count / length; block++)
        tally->changed += memcmp(a + block * size, b + block * size, size) != 0 ? length : 0;
    tally->outside = tally->changed;
}

static void tally_values(tp_tally *tally, const tp_pair *pair, const void *const stored[2],
                         const tp_tile *tile, tp_tolerance tolerance, void *scratch)
{
    bool as_floats = tp_type_fits_float(pair->sides[0]->type) && tp_type_fits_float(pair->sides[1]->type);
    float *floats = scratch;
    tp_number *numbers = scratch;
    for (size_t at = 0; at < tile->count; at += TP_TALLY_CHUNK) {
        size_t count = tp_min(TP_TALLY_CHUNK, tile->count - at);
        for (size_t side = 0; side < 2; side++) {
            tp_type type = pair->sides[side]->type;
            const char *chunk = (const char *)stored[side] + tp_type_bytes(type, at);
            if (as_floats)
                tp_kernels_get()->decode[type](chunk, floats + side * TP_TALLY_CHUNK, count);
            else
                tp_numbers_decode(type, chunk, numbers + side * TP_TALLY_CHUNK, count);
        }
        if (as_floats)
            tp_tally_add_floats(tally, tile->first + at, floats, floats + TP_TALLY_CHUNK, count, tolerance);
        else
            tp_tally_add_numbers(tally, tile->first + at, numbers, numbers + TP_TALLY_CHUNK, count,
                                 tolerance);
    }
}

static int visit_tile(void *state, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const pass *job = state;
    const tp_pair *pair = job->pairs[tile->item];
    const void *stored[2];
    for (size_t side = 0; side < 2; side++) {
        int status =
            tp_tensor_borrow(pair->sides[side], tile->first, tile->count, &stored[side], worker, err);
        TP_TRY(tp_tensor_blame(pair->sides[side], status, err));
    }
    void *scratch = tp_worker_scratch(worker, sizeof(tp_number[2][TP_TALLY_CHUNK]));
    if (!scratch)
        return tp_fail_memory(err);
    tp_tally_shapes shapes = {0};
    tp_tally part = {.shapes = pair->tally->shapes ? &shapes : NULL};
    if (pair->result.relation == TP_RELATION_ENCODED || pair->result.relation == TP_RELATION_NOT_NUMBERS)
        tally_bytes(&part, pair->sides[0]->type, stored[0], stored[1], tile->count);
    else
        tally_values(&part, pair, stored, tile, job->tolerance, scratch);
    tp_tally_merge(pair->tally, &part);
    return 0;
}

static bool passes(const tp_compare_options *options, const tp_difference *result)
{
    bool limits_values = !options->has_min_snr || options->rtol > 0 || options->atol > 0;
    return !(limits_values && result->outside) &&
           (!options->has_min_snr || result->snr_db >= options->min_snr);
}

static int quote_worst(tp_arena *arena, tp_pair *pair, tp_worker *worker, tp_error *err)
{
    uint64_t within = pair->tally->worst % TP_BLOCK_MULTIPLE, first = pair->tally->worst - within;
    tp_number numbers[TP_BLOCK_MULTIPLE];
    for (size_t side = 0; side < 2; side++) {
        const tp_tensor *tensor = pair->sides[side];
        TP_TRY(tp_numbers_read(tensor, first, tp_min(TP_BLOCK_MULTIPLE, tensor->count - first), numbers,
                               worker, err));
        pair->result.worst_values[side] =
            tp_arena_strdup(arena, tp_number_text(tensor->type, numbers[within]).text);
        if (!pair->result.worst_values[side])
            return tp_fail_memory(err);
    }
    return 0;
}

static int conclude(tp_compare_job *job, tp_pair *pair, tp_worker *worker, tp_error *err)
{
    const tp_tally *tally = pair->tally;
    tp_difference *result = &pair->result;
    if (result->relation == TP_RELATION_NOT_NUMBERS) {
        result->equal = !tally->changed;
        result->changed = result->equal ? 0 : result->a->count;
        return 0;
    }
    result->changed = tally->changed;
    result->outside = tally->outside;
    if (result->relation == TP_RELATION_ENCODED && tally->changed)
        return 0;
    result->max_abs = tally->max_abs;
    result->max_rel = tally->broken ? INFINITY : tally->max_rel;
    result->rmse = tp_tally_rmse(tally);
    result->snr_db = tp_tally_snr(tally);
    result->cosine = tp_tally_cosine(tally);
    memcpy(result->nans, tally->nans, sizeof result->nans);
    memcpy(result->infinities, tally->infinities, sizeof result->infinities);
    result->worst_index = tally->worst / (part_type(result->b->type) ? 2 : 1);
    result->equal = passes(job->options, result);
    return result->equal ? 0 : quote_worst(&job->arena, pair, worker, err);
}

int tp_pairs_measure(tp_compare_job *job, const tp_pairs *pairs, tp_error *err)
{
    pass state = {TP_NEW_ARRAY(&job->arena, const tp_pair *, pairs->count),
                  {job->options->rtol, job->options->atol}};
    const tp_tensor **leaders = TP_NEW_ARRAY(&job->arena, const tp_tensor *, pairs->count);
    if (!state.pairs || !leaders)
        return tp_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < pairs->count; i++) {
        tp_pair *pair = pairs->items[i];
        if (!pair->sides[0])
            continue;
        pair->tally = pair->tally ? pair->tally : TP_NEW(&job->arena, tp_tally);
        if (!pair->tally)
            return tp_fail_memory(err);
        /* The side that is pickier about the size of a read sets the tiles. */
        leaders[count] = pair->sides[pair->sides[1]->grain > pair->sides[0]->grain];
        state.pairs[count++] = pair;
    }
    if (count)
        TP_TRY(tp_tiles_run(job->context, "comparing", leaders, count, visit_tile, &state, err));
    tp_worker worker = {0};
    int status = 0;
    for (size_t i = 0; i < pairs->count && status == 0; i++)
        status = pairs->items[i]->sides[0] ? conclude(job, pairs->items[i], &worker, err) : 0;
    tp_worker_free(&worker);
    return status;
}
