#include "verify/golden.h"

#include <math.h>

#include "base/checked.h"
#include "tensor/layout.h"

enum {
    /* Values, where both sides stretch: a column against a row squares their number. */
    LARGEST_BROADCAST = 1 << 24
};

/* `place` has the indexes of the lists around `json`; TP_MAX_RANK bounds the recursion. */
// NOLINTNEXTLINE(misc-no-recursion)
static int flatten(tp_arena *arena, const tp_json *json, tp_shape *place, tp_golden *golden, tp_error *err)
{
    bool is_list = tp_json_is(json, TP_JSON_ARRAY);
    double number = tp_json_bool(json, false);
    if (!is_list && !tp_json_is(json, TP_JSON_BOOL) && !tp_json_double(json, &number))
        return tp_fail_input(err, "line %u: expected a number or a list, not %s", json->line,
                             tp_json_kind_name(json));
    if (is_list != (place->rank < golden->shape.rank) ||
        (is_list && json->size != golden->shape.dims[place->rank]))
        return tp_fail_input(
            err, "line %u: the lists are ragged: item %s does not fit the shape %s of the first ones",
            json->line, tp_shape_text(place).text, tp_shape_text(&golden->shape).text);
    if (!is_list)
        return TP_PUSH(arena, &golden->values, err, number);
    unsigned axis = place->rank++;
    for (place->dims[axis] = 0; place->dims[axis] < json->size; place->dims[axis]++)
        TP_TRY(flatten(arena, tp_json_at(json, place->dims[axis]), place, golden, err));
    place->rank--;
    return 0;
}

int tp_golden_parse(tp_arena *arena, const tp_json *json, tp_golden *golden, tp_error *err)
{
    *golden = (tp_golden){0};
    for (const tp_json *list = json; tp_json_is(list, TP_JSON_ARRAY); list = tp_json_at(list, 0))
        TP_TRY(tp_shape_push(&golden->shape, tp_json_count(list), err));
    return flatten(arena, json, &(tp_shape){0}, golden, err);
}

static bool broadcast_shapes(const tp_shape *a, const tp_shape *b, tp_shape *both, uint64_t *count)
{
    both->rank = a->rank > b->rank ? a->rank : b->rank;
    *count = 1;
    for (unsigned back = 0; back < both->rank; back++) {
        uint64_t x = tp_shape_from_end(a, back), y = tp_shape_from_end(b, back), dim = x == 1 ? y : x;
        if ((y != dim && y != 1) || !tp_multiply(*count, dim, count))
            return false;
        both->dims[both->rank - 1 - back] = dim;
    }
    return true;
}

/* Zero along the axes that are stretched. */
static void broadcast_strides(const tp_shape *shape, unsigned rank, uint64_t strides[TP_MAX_RANK])
{
    for (unsigned back = 0; back < rank; back++)
        strides[rank - 1 - back] =
            tp_shape_from_end(shape, back) == 1 ? 0 : tp_shape_stride(shape, shape->rank - 1 - back);
}

typedef struct matching {
    const tp_tensor *dataset; /* stretched to the common shape */
    const double *golden;
    uint64_t strides[TP_MAX_RANK]; /* of the golden values */
    tp_tolerance tolerance;
    tp_shape place;
    uint64_t offset;
    double worst_excess;
    tp_golden_match *match;
} matching;

static void check_next(matching *m, tp_number got)
{
    double wanted = m->golden[m->offset], error = fabs(got.high - wanted);
    double tolerance = m->tolerance.absolute + m->tolerance.relative * fabs(wanted);
    if (got.high != wanted && !(error <= tolerance && isfinite(wanted))) {
        double excess = isfinite(error) ? error - tolerance : INFINITY;
        if (m->match->mismatches++ == 0 || excess > m->worst_excess) {
            m->worst_excess = excess;
            m->match->worst = m->place;
            m->match->got = got;
            m->match->wanted = wanted;
            m->match->tolerance = isfinite(wanted) ? tolerance : 0;
        }
    }
    for (unsigned axis = m->place.rank; axis-- > 0;) {
        m->offset += m->strides[axis];
        if (++m->place.dims[axis] < m->dataset->shape.dims[axis])
            break;
        m->offset -= m->strides[axis] * m->place.dims[axis];
        m->place.dims[axis] = 0;
    }
}

static int check_all(matching *m, const tp_context *context, tp_worker *worker, tp_error *err)
{
    tp_number *numbers = tp_worker_scratch(worker, TP_TALLY_CHUNK * sizeof *numbers);
    if (!numbers)
        return tp_fail_memory(err);
    for (uint64_t first = 0; first < m->dataset->count; first += TP_TALLY_CHUNK) {
        size_t count = tp_min(TP_TALLY_CHUNK, m->dataset->count - first);
        TP_TRY(tp_check_cancelled(context, err));
        TP_TRY(tp_numbers_read(m->dataset, first, count, numbers, worker, err));
        for (size_t i = 0; i < count; i++)
            check_next(m, numbers[i]);
    }
    return 0;
}

int tp_golden_compare(tp_arena *arena, const tp_tensor *dataset, const tp_golden *golden,
                      tp_tolerance tolerance, const tp_context *context, tp_golden_match *match,
                      tp_error *err)
{
    TP_TRY(tp_tensor_check_decodable(dataset, err));
    tp_shape both;
    uint64_t count, larger = tp_max(dataset->count, golden->values.count);
    /* An empty list broadcasts against a single value, and then checks nothing. */
    if (!broadcast_shapes(&dataset->shape, &golden->shape, &both, &count) ||
        count > tp_max(larger, LARGEST_BROADCAST) || (count == 0 && larger && golden->shape.rank))
        return tp_tensor_fail(dataset, err, TP_ERR_INPUT,
                              "the shape is %s, but the expected values have the shape %s",
                              tp_shape_text(&dataset->shape).text, tp_shape_text(&golden->shape).text);
    bool is_one_in_a_list = dataset->shape.rank == 0 && golden->shape.rank == 1 && count == 1;
    *match = (tp_golden_match){.count = count,
                               .broadcast = golden->shape.rank && !is_one_in_a_list &&
                                            !tp_shape_equal(&dataset->shape, &golden->shape)};
    matching m = {.dataset = dataset,
                  .golden = golden->values.items,
                  .tolerance = tolerance,
                  .place.rank = both.rank,
                  .match = match};
    if (!tp_shape_equal(&both, &dataset->shape)) {
        broadcast_strides(&dataset->shape, both.rank, m.strides);
        TP_TRY(tp_tensor_view(arena, dataset, 0, &both, m.strides, &m.dataset, err));
    }
    broadcast_strides(&golden->shape, both.rank, m.strides);
    tp_worker worker = {0};
    int status = check_all(&m, context, &worker, err);
    tp_worker_free(&worker);
    return status;
}
